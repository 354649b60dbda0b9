/* Parses protobuf's text format into a tree, without descriptors. Any thread may use it. */
#pragma once

#include "rpc/base/arena.h"
#include "rpc/call/status.h"

enum text_field_kind { TEXT_FIELD_MESSAGE, TEXT_FIELD_STRING, TEXT_FIELD_WORD };

/* One value of a field. `a: [1, 2]` gives two of them, as `a: 1 a: 2` does. */
struct text_field {
    struct text name;
    unsigned line;
    enum text_field_kind kind;
    struct text value;           /* A string without its escapes, or a number or identifier. */
    struct text_field *children; /* Of a message. */
    struct text_field *next;
};

/* Sets `*out` to the first field, or NULL. The tree borrows from `source` and `arena`. An error
 * starts with its line, as in "line 3: ". */
MUST_USE struct status text_format_parse(struct text source, struct arena *arena,
                                         struct text_field **out);
