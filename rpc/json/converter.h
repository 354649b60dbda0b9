/* Converts one direction's messages, one at a time: a small one at once, and a large one on another
 * thread, so that it holds up no other call. A transcoder embeds two. */
#pragma once

#include "rpc/base/buffer.h"
#include "rpc/loop/offload.h"
#include "rpc/protobuf/json.h"
#include "rpc/protobuf/schema.h"

struct converter_terms {
    const struct proto_method *method;
    struct schema *schema; /* What keeps `method` alive. */
    size_t message_size;
    bool is_for_replies; /* To JSON. Requests go from it. */
};

struct converter {
    struct converter_terms terms;
    struct loop *loop;
    struct offload *offload;
    /* May take both. It comes from inside converter_take, unless the converter is then busy. */
    void (*on_result)(struct converter *converter, struct status *status, struct string *output);
    /* From the task queue, after on_result, when it is no longer busy. */
    void (*on_idle)(struct converter *converter);

    struct conversion *away; /* Private. */
};

static inline bool converter_is_busy(const struct converter *converter) {
    return converter->away != NULL;
}

/* Empties `message`. `origin` is where JSON began in its stream. Not while it is busy. */
void converter_take(struct converter *converter, struct buffer *message,
                    struct json_position origin);

/* Gives up the message that is away, if any. Nothing more is reported. */
void converter_stop(struct converter *converter);
