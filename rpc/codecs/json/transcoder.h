/* A JSON call over HTTP, made of a gRPC call. A stream is one JSON value a line in each direction.
 * A stream's head waits a second for its first message, so that an early failure has its true HTTP
 * status. */
#pragma once

#include "rpc/loop/offload.h"
#include "rpc/protobuf/schema.h"
#include "rpc/transport/frontend.h"

struct transcoder_settings {
    const struct proto_method *method; /* It must outlive the call. */
    struct schema *schema;             /* What keeps `method` alive. */
    struct offload *offload;           /* For large messages. */
    size_t message_size;
    bool has_many_replies; /* Even if the method does not: a fan-out's replies are streamed. */

    /* Opens the gRPC call, which must enforce the request's deadline. As for service.open. */
    struct call *(*open)(void *argument, struct request *request, struct caller *caller);
    void *argument;
};

/* NULL when memory runs out. */
struct call *transcoder_new(const struct transcoder_settings *settings, struct loop *loop,
                            const struct request *request, struct caller *caller);
