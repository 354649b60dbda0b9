/* An HTTP/2 connection to a backend, and the calls that are streams on it.
 *
 * It is ready once the backend's SETTINGS have come. So its stream limit is never exceeded, and a
 * call can go elsewhere if it turns out not to speak HTTP/2. */
#pragma once

#include "rpc/client.h"
#include "rpc/http2/keepalive.h"
#include "rpc/http2/session.h"

extern const struct transport http2_transport;

struct http2_client {
    struct client_connection base;

    /* The rest is private. */
    struct http2_session session;
    uint32_t open_streams;
    int32_t last_accepted_id; /* From the backend's GOAWAY. */
    struct keepalive keepalive;
    bool has_ignored_ping;
};

struct http2_call {
    struct client_call base;
    struct http2_stream stream; /* Private. */
};

/* For the embedder's call_ops. */
void http2_call_send(struct call *call, struct slice data);
void http2_call_half_close(struct call *call);
void http2_call_credit(struct call *call, size_t length);
