/* The field numbers of protobuf's own messages, for code that reads or writes them with no
 * descriptor at hand. */
#pragma once

enum { ENTRY_KEY = 1, ENTRY_VALUE }; /* Of any map. */
enum { ANY_TYPE_URL = 1, ANY_VALUE };
enum { TIME_SECONDS = 1, TIME_NANOS }; /* Of a Duration, and of a Timestamp. */
enum { FIELD_MASK_PATHS = 1 };

/* Of a FileDescriptorProto. */
enum {
    FILE_NAME = 1,
    FILE_PACKAGE,
    FILE_IMPORT,
    FILE_MESSAGE,
    FILE_ENUM,
    FILE_SERVICE,
    FILE_EXTENSION,
    FILE_SYNTAX = 12,
};
