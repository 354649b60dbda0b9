/* The canonical proto3 JSON mapping, straight between JSON text and wire bytes. docs/protobuf.md
 * describes it. Any thread may call these at any time; they keep nothing between calls.
 *
 * Both append to the output string, which must not hold the input. A failure leaves the string's
 * contents as they were. Bad input is INVALID_ARGUMENT; an output over the limit, or a lack of
 * memory, is RESOURCE_EXHAUSTED. */
#pragma once

#include "rpc/protobuf/pool.h"
#include "rpc/protobuf/unknowns.h"

/* Both count from 1, and a column counts characters. */
struct json_position {
    size_t line, column;
};

/* Embedded by a caller that must be able to interrupt a conversion, or to stop it. */
struct json_progress {
    /* Called after every hundred values or so, on the converting thread. False makes the conversion
     * fail as CANCELLED. */
    bool (*may_continue)(struct json_progress *progress);
};

struct json_options {
    /* The most bytes that the call may append. Zero means protobuf's own limit, 2 GiB. */
    size_t max_size;
    /* Where the type of an Any is sought. NULL means the pool of the message's own type. */
    const struct proto_pool *any_types;
    struct json_progress *progress; /* Or NULL. */
    /* Or NULL. Collects what the descriptors lack. If it then `has_skipped`, the failure does not
     * say where: convert again without it for that. */
    struct unknowns *unknowns;

    /* The rest apply to protobuf_from_json alone. */

    /* The JSON's numbers have been doubles, and so may have been rounded. One of 2^53 or more is
     * refused for an integer field, unless it is a string. The text is not the user's own, so
     * errors give no line and column. */
    bool numbers_were_doubles;
    /* Where the JSON begins in some larger text, for errors to quote. Zeros mean 1. */
    struct json_position origin;
};

/* `json` is one value. If it is empty or blank, it stands for the empty message. */
MUST_USE struct status protobuf_from_json(const struct proto_message *type, struct text json,
                                          struct json_options options, struct string *wire);

/* Writes one line, with no spaces between tokens and no newline at the end. */
MUST_USE struct status protobuf_to_json(const struct proto_message *type, struct text wire,
                                        struct json_options options, struct string *json);
