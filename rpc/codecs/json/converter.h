/* Converts messages one at a time, and holds up no other call. A few bytes are converted at once,
 * more in a step of the loop, and a message that is large or slow on the conversion pool. If the
 * message has something that its schema lacks, it first asks for a newer schema. A converter
 * belongs to one loop. */
#pragma once

#include "rpc/call/request.h"
#include "rpc/loop/offload.h"
#include "rpc/protobuf/json.h"
#include "rpc/protobuf/schema.h"

/* A message of this size goes straight to the pool. */
enum { CONVERTER_POOL_FROM = 32 << 10 };

/* Appends the other form of `input`. Any thread may run it. */
typedef struct status convert_fn(const struct proto_method *method, struct text input,
                                 struct json_options options, struct string *output);

/* Its owner embeds it, sets the public fields, and zeroes the rest. */
struct converter {
    convert_fn *convert;
    const struct proto_method *method;
    struct schema *schema;         /* Borrowed. It keeps `method` alive. */
    const struct request *request; /* Borrowed. Its client pays for what is held. */
    size_t message_size;
    struct loop *loop;
    struct offload *offload;
    /* May take both. It comes from inside converter_take, unless the converter is then busy. */
    void (*on_result)(struct converter *converter, struct status *status, struct buffer *output);
    /* From the loop, after on_result, when it is no longer busy. */
    void (*on_idle)(struct converter *converter);

    /* The rest is private. */
    struct conversion *current;
    struct schema *newer;    /* A reference, once `schema` has been replaced. */
    size_t converted_inline; /* Bytes, since it was last busy. */
};

static inline bool converter_is_busy(const struct converter *converter) {
    return converter->current != NULL;
}

/* Empties `message`. `origin` is where JSON began in its stream. Not while it is busy. */
void converter_take(struct converter *converter, struct buffer *message,
                    struct json_position origin);

/* Gives up the message in progress, if any. Nothing more is reported about it. Not from on_result.
 */
void converter_stop(struct converter *converter);

/* Stops it first. Accepts a zeroed one. */
void converter_fini(struct converter *converter);
