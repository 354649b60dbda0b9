/* The field numbers of protobuf's own messages, for code that uses them without a descriptor. */
#pragma once

enum { ENTRY_KEY = 1, ENTRY_VALUE }; /* Any map entry. */
enum { ANY_TYPE_URL = 1, ANY_VALUE };
enum { TIME_SECONDS = 1, TIME_NANOS }; /* Duration and Timestamp. */
enum { FIELD_MASK_PATHS = 1 };

enum { FILE_SET_FILE = 1 }; /* FileDescriptorSet. */
/* A MessageSet holds each extension in a group. */
enum { MESSAGE_SET_ITEM = 1, MESSAGE_SET_NUMBER, MESSAGE_SET_MESSAGE };

/* The fields of FileDescriptorProto. */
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
