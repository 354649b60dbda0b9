/* An HTTP/2 connection to a backend, and the calls that are streams on it.
 *
 * It is ready once the backend's SETTINGS have come. So its stream limit is never exceeded, and a
 * call can go elsewhere if it turns out not to speak HTTP/2. */
#pragma once

#include "rpc/transport/client.h"
#include "rpc/transport/http2/keepalive.h"
#include "rpc/transport/http2/request_limits.h"
#include "rpc/transport/http2/reset_limiter.h"

extern const struct transport http2_transport;

/* For a backend of which nothing is known yet. See reset_limiter.h. */
#define HTTP2_USUAL_LIMITS ((struct client_limits){HTTP2_USUAL_HEADER_SIZE, .resets = 100})

struct http2_client {
    struct client_connection base;

    /* The rest is private. */
    struct http2_session session;
    uint32_t open_streams;                   /* With those whose resets wait. */
    uint32_t most_streams, most_header_size; /* From the backend's SETTINGS. */
    int32_t last_accepted_id;                /* From the backend's GOAWAY. */
    uint32_t heads;                          /* How many replies have begun. */
    struct list held_back;                   /* Of calls whose replies are unread, oldest first. */
    struct {
        uint32_t finished; /* Calls, since `start_ns`. */
        uint32_t estimate; /* How many finish in one period. */
        int64_t start_ns;
    } throughput;
    struct reset_limiter resets;
    struct keepalive keepalive;
    struct client_limits *limits;
    bool has_ignored_ping;
    bool may_be_node;      /* It sent an empty SETTINGS, as Node does and no gRPC server. */
    bool is_out_of_memory; /* The backend is, for this connection. */
    bool is_loss_excused; /* The backend is not to blame for the calls that it loses from now on. */
};

struct http2_call {
    struct client_call base;

    /* The rest is private. */
    struct http2_stream stream;
    size_t received, credited; /* Of the reply. */
    uint32_t heads;            /* Its connection's count when it was opened, or got its own. */
    struct link held_back;
    int64_t opened_ns, held_back_ns;
};

/* For the embedder's call_ops. */
void http2_call_send(struct call *call, struct slice data);
void http2_call_half_close(struct call *call);
void http2_call_credit(struct call *call, size_t length);
