/* Finds the top-level JSON values in a stream that arrives in pieces, looking at each byte once.
 *
 * The splitter allocates nothing and holds no bytes, so the caller collects the parts of each
 * value. Parts left over at the end of the stream are its last value. Malformed text comes out as a
 * value, for protobuf_from_json to reject. A zeroed splitter is at the start of a stream. A
 * splitter belongs to one thread. */
#pragma once

#include "rpc/protobuf/json.h"

enum json_splitter_state {
    SPLITTER_BETWEEN_VALUES,
    SPLITTER_IN_BOM,
    SPLITTER_IN_WORD, /* A top-level number or literal, which only the next byte can end. */
    SPLITTER_IN_BRACKETS,
    SPLITTER_IN_STRING,
    SPLITTER_IN_ESCAPE,
};

struct json_splitter {
    struct json_position origin; /* Where the latest value starts. The rest is private. */
    enum json_splitter_state state;
    size_t bom_length, depth;
    size_t line_count, column_count;
};

/* Consumes `piece` up to the end of a value and returns true, or consumes all of it and returns
 * false. Sets `part` to the consumed bytes of the value, without the white space and byte order
 * marks before the value. */
MUST_USE bool json_splitter_next(struct json_splitter *splitter, struct text *piece,
                                 struct text *part);
