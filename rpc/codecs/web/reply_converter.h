/* A gRPC call that wraps the one from settings->open, and turns each reply message into JSON. */
#pragma once

#include "rpc/codecs/codec.h"
#include "rpc/codecs/json/converter.h"

/* Borrows `request`, which is a gRPC request. Returns NULL when memory runs out. */
struct call *reply_converter_new(const struct codec_settings *settings, struct loop *loop,
                                 struct request *request, struct caller *caller);

/* Returns a converter that lacks only `convert` and its callbacks. */
static inline struct converter converter_for(const struct codec_settings *settings,
                                             struct loop *loop, const struct request *request) {
    return (struct converter){.method = settings->method,
                              .schema = settings->schema,
                              .request = request,
                              .message_size = settings->message_size,
                              .loop = loop,
                              .offload = settings->offload};
}
