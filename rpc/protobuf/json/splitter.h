/* Finds the top-level JSON values in a stream that arrives in pieces, looking at each byte once.
 *
 * It holds no bytes and allocates nothing. It does not validate: malformed text comes out as a
 * value, for protobuf_from_json to refuse. A zeroed splitter is at the start of a stream, and
 * belongs to one thread.
 *
 *     for (struct text part; piece.length;) {
 *         bool is_complete = json_splitter_next(&splitter, &piece, &part);
 *         string_add(&value, part);
 *         if (is_complete)
 *             ... transcode `value` with splitter.origin, then empty it ...
 *     }
 *
 * When the stream ends, whatever is left in `value` is its last value. */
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
    struct json_position origin; /* Of the latest value. The other fields are private. */
    enum json_splitter_state state;
    size_t bom_length, depth;
    size_t line_count, column_count;
};

/* Consumes `piece` up to the end of a value, and returns true; or all of it, and returns false.
 * `part` becomes the bytes that belong to the value, without the white space and byte order marks
 * before it. */
MUST_USE bool json_splitter_next(struct json_splitter *splitter, struct text *piece,
                                 struct text *part);
