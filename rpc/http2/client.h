/* A connection to a backend, and the calls that are streams on it. */
#pragma once

#include "rpc/call.h"
#include "rpc/http2/session.h"
#include "rpc/request.h"

struct http2_client;

struct http2_client_ops {
    /* It became ready, gained room, or was retired. Do not free it here. */
    void (*on_change)(struct http2_client *client);
    /* Once, from the task queue, after all its calls have ended. The owner may free it. */
    void (*on_close)(struct http2_client *client, const char *cause);
};

/* Embedded by its owner. */
struct http2_client {
    /* The backend's SETTINGS have come. No stream is opened sooner, so its limit is never exceeded,
     * and a call can safely go elsewhere if it turns out not to speak HTTP/2. */
    bool is_ready;

    /* The rest is private. */
    const struct http2_client_ops *ops;
    struct socket socket;
    struct http2_session session;
    uint32_t open_streams;
    int32_t last_accepted_id; /* From the backend's GOAWAY. */
};

/* A failure is reported through on_close. */
void http2_client_dial(struct http2_client *client, const struct http2_client_ops *ops,
                       struct loop *loop, const struct dial *dial, size_t header_size);
void http2_client_close(struct http2_client *client, int error);

/* Whether it is ready and will go on taking calls, when it has room. */
bool http2_client_is_usable(struct http2_client *client);
/* The most streams that it carries at once. */
uint32_t http2_client_capacity(struct http2_client *client);
bool http2_client_has_room(struct http2_client *client);

/* Embedded by whoever finds it a connection. Until then it holds what it is sent. */
struct http2_call {
    struct call call;
    const struct request *request; /* Borrowed only until the call has left, or ended. */
    const char *peer;              /* Opens its error messages. */
    bool is_grpc_upstream;

    /* The rest is private. */
    struct http2_stream stream;
    int64_t deadline_ns;
    bool is_grpc_request, has_head;
};

/* Needs room. A call that fails without having started says so in its status's `replay`. */
void http2_client_open(struct http2_client *client, struct http2_call *call);

/* For the embedder's call_ops. */
void http2_call_send(struct call *call, struct slice data);
void http2_call_half_close(struct call *call);
void http2_call_credit(struct call *call, size_t length);
void http2_call_stop(struct call *call);

/* Whether its head has gone to the socket. */
static inline bool http2_call_has_left(const struct http2_call *call) {
    return call->stream.state != HTTP2_OUTPUT_HEAD;
}
