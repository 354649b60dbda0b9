/* Reads the messages of descriptor.proto, and checks the names in them. A function that returns
 * false has called pool_fail. */
#pragma once

#include "rpc/protobuf/field_numbers.h"
#include "rpc/protobuf/pool/state.h"

enum { RECORD_MAX_NUMBER = FILE_SYNTAX };

struct parser {
    struct proto_pool *pool;
    struct proto_file *file; /* NULL until its name is known. */
};

/* A parsed descriptor message. `at` has each field's last value and count, by field number. */
struct record {
    struct text serialized;
    struct {
        struct text text;
        uint64_t number;
        size_t text_count;
        bool has_number;
    } at[RECORD_MAX_NUMBER + 1];
};

MUST_USE bool record_read(struct parser *parser, struct text serialized, struct record *record);

/* Returns true if `text` is UTF-8, has no control characters, and is short enough for a name. */
bool record_is_printable(struct text text);

/* Accepts only identifiers, because names appear unescaped in error messages and in JSON. */
MUST_USE bool record_check_name(struct parser *parser, struct text name, bool may_have_dots);

/* Adds every symbol that the parser's file defines. It is implemented in parse.c. */
MUST_USE bool parse_symbols(struct parser *parser, const struct record *file);
