/* Converts messages one at a time, without delaying other calls. Tiny messages are converted
 * inline, larger ones in a loop step, and large or slow ones on the conversion pool. If a message
 * uses something that the schema lacks, the converter first asks for a newer schema. A converter
 * belongs to one loop. */
#pragma once

#include "rpc/codecs/codec.h"

/* A message of at least this size goes straight to the pool. */
enum { CONVERTER_POOL_FROM = 32 << 10 };

/* The owner embeds the converter, sets the public fields, and zeroes the rest. */
struct converter {
    convert_fn *convert;
    const struct proto_method *method;
    struct schema *schema;         /* Borrowed. It keeps `method` alive. */
    const struct request *request; /* Borrowed. Buffers are charged to its client. */
    size_t message_size;
    /* These three are as in json_options. The parameters are borrowed. */
    struct json_style json;
    uint32_t field;
    struct text parameters;
    bool always_offloads; /* For input whose size says nothing about the work, as if compressed. */
    struct loop *loop;
    struct offload *offload;
    /* May take `status` and `output`. Fires inside converter_take, unless that leaves it busy. */
    void (*on_result)(struct converter *converter, struct status *status, struct buffer *output);
    /* Fires from the loop, after on_result, when the converter stops being busy. */
    void (*on_idle)(struct converter *converter);

    /* The rest is private. */
    struct conversion *current;
    struct schema *newer;    /* An owned reference, once `schema` has been replaced. */
    size_t converted_inline; /* Bytes since the converter was last busy. */
};

static inline bool converter_is_busy(const struct converter *converter) {
    return converter->current != NULL;
}

/* Converts and empties `message`. `origin` locates JSON in its stream. Must not be busy. */
void converter_take(struct converter *converter, struct buffer *message,
                    struct json_position origin);

/* Abandons the current message, if any, with no callback. Do not call it from on_result. */
void converter_stop(struct converter *converter);

/* Calls converter_stop first. Accepts a zeroed converter. */
void converter_fini(struct converter *converter);
