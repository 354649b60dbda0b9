/* A gRPC call that wraps another, and inflates each reply message, or also turns it into JSON. */
#pragma once

#include "rpc/codecs/codec.h"
#include "rpc/codecs/json/converter.h"

/* Both functions borrow `request`, which is a gRPC request. */

/* Wraps the call from settings->open, and writes JSON. Returns NULL when memory runs out. */
struct call *reply_converter_new(const struct codec_settings *settings, struct loop *loop,
                                 struct request *request, struct caller *caller);

/* Inserts a call that only inflates between `inner` and its caller, and returns the call to use
 * from now on. Call it from the on_head that delivers `head`. */
struct call *reply_converter_insert(struct call *inner, const struct request *request,
                                    const struct headers *head, size_t message_size);

/* Returns a converter that lacks only `convert` and its callbacks. */
static inline struct converter converter_for(const struct codec_settings *settings,
                                             struct loop *loop, const struct request *request) {
    return (struct converter){.method = settings->method,
                              .schema = settings->schema,
                              .request = request,
                              .message_size = settings->message_size,
                              .loop = loop,
                              .json = settings->json,
                              .offload = settings->offload};
}
