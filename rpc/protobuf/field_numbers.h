/* The field numbers of protobuf's own messages, for code that reads or writes them with no
 * descriptor at hand. */
#pragma once

enum { ENTRY_KEY = 1, ENTRY_VALUE }; /* Of any map. */
enum { ANY_TYPE_URL = 1, ANY_VALUE };
enum { TIME_SECONDS = 1, TIME_NANOS }; /* Of a Duration, and of a Timestamp. */
enum { FIELD_MASK_PATHS = 1 };

enum { FILE_SET_FILE = 1 }; /* Of a FileDescriptorSet. */
/* A MessageSet holds each extension in a group. */
enum { MESSAGE_SET_ITEM = 1, MESSAGE_SET_NUMBER, MESSAGE_SET_MESSAGE };

/* Of a FileDescriptorProto. */
enum {
    FILE_NAME = 1,
    FILE_PACKAGE,
    FILE_IMPORT,
    FILE_MESSAGE,
    FILE_ENUM,
    FILE_SERVICE,
    FILE_EXTENSION,
    FILE_OPTIONS,
    FILE_SYNTAX = 12,
};
