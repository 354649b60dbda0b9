/* What the protocols that face backends have in common: a connection, the calls on it, and how the
 * blocks of a reply become a call's head and status. All of it belongs to one loop. */
#pragma once

#include "rpc/call/call.h"
#include "rpc/call/request.h"
#include "rpc/net/socket.h"

struct client_connection;
struct client_call;

struct keepalive_settings {
    int64_t interval_ns; /* Zero for no pings; or, with HTTP/1.1, for no reuse of connections. */
    int64_t timeout_ns;
};

struct client_settings {
    size_t header_size;
    struct keepalive_settings keepalive;
};

struct client_ops {
    /* It became ready, gained room, was retired, or changed `is_silent`. Do not free it here. */
    void (*on_change)(struct client_connection *client);
    /* Once, from the task queue, after all its calls have ended. The owner may free it. */
    void (*on_close)(struct client_connection *client, const char *cause);
    /* Whether the backend has answered a new connection since that time. If not, one is opened. */
    bool (*probe)(struct client_connection *client, int64_t since_ns);
};

/* What one loop knows of a backend's HTTP/2 limits. Its connections read and update it. */
struct client_limits {
    uint32_t header_size; /* The most that it is known to take. */
    uint32_t resets;      /* How many to send on one connection, in quick succession. */
};

/* The start of a protocol's connection, which its owner embeds. */
struct client_connection {
    /* The backend can be sent calls. None is opened sooner, so one that waits for this can safely
     * go elsewhere. */
    bool is_ready;
    bool is_silent;  /* The answer to a ping is overdue. */
    bool is_retired; /* By our own choice, it takes no more calls and closes after its last. */

    /* For the protocol. */
    const struct client_ops *ops;
    struct socket socket;
};

/* The start of a protocol's call, which is otherwise zeroed. Whoever finds it a connection embeds
 * it, and until then it holds what it is sent. */
struct client_call {
    struct call call;
    const struct request *request; /* Borrowed only until the call has left, or ended. */
    struct call_usage *usage;      /* The request's. NULL once a call with a slot has left. */
    const char *peer;              /* Opens its error messages. */
    const struct headers
        *fixed_fields;  /* The upstream's own, which no trailer may repeat; or NULL. */
    bool enforces_grpc; /* A gRPC request must get a gRPC reply. */
    bool has_slot;      /* It may outlive its request, and its cancel must not wait. */

    bool is_blameless;    /* If it is reset or lost, that says nothing of the backend's health. */
    bool was_rejected;    /* The backend reset its stream. */
    uint16_t http_status; /* Of the reply. Zero until its head has come. */

    /* For the protocol. */
    bool is_grpc_request;
    const struct headers *trailers; /* The request's, once it has left. */
    int64_t deadline_ns;
};

/* Whether a connection can take another call. */
enum room {
    ROOM_NONE,
    ROOM_POOR, /* Only if no other connection can be had: its calls may cost each other. */
    ROOM_GOOD,
};

/* A protocol. Each function takes only that protocol's connections and calls. */
struct transport {
    /* From one loop to one backend. A protocol with one call to a connection bounds the idle ones
     * too; one that multiplexes leaves that zero. */
    size_t most_connections, most_idle;
    /* Copies `settings`, and borrows `limits`. A failure is reported through on_close. */
    void (*dial)(struct client_connection *client, const struct client_ops *ops, struct loop *loop,
                 const struct dial *dial, const struct client_settings *settings,
                 struct client_limits *limits);
    /* Whether it is ready and will go on taking calls, when it has room. */
    bool (*is_usable)(struct client_connection *client);
    enum room (*room)(struct client_connection *client);
    /* How many calls a new connection like it has good room for. */
    uint32_t (*capacity)(struct client_connection *client);
    /* Its calls, one at a time: the first if `previous` is NULL, and NULL after the last. */
    struct client_call *(*next_call)(struct client_connection *client,
                                     struct client_call *previous);
    /* Needs room. A call that fails without having started says so in its status's `replay`. */
    void (*open)(struct client_connection *client, struct client_call *call);
    /* From the call's `stop`. */
    void (*stop)(struct client_call *call);
    /* Whether its head has gone to the socket. */
    bool (*has_left)(const struct client_call *call);
};

static inline void client_close(struct client_connection *client, int error) {
    socket_close(&client->socket, error);
}

/* Whether a socket's error is the gateway's own lack of descriptors or memory. */
bool client_error_is_local(int error);

/* For the protocols. */

static inline bool client_is_open(const struct client_connection *client) {
    return client->is_ready && client->socket.state == SOCKET_OPEN && !client->socket.error;
}

/* From `open`: returns the request, and sets `*timeout` to the value for grpc-timeout, which lives
 * in `storage`, if there is a deadline. NULL if that has passed; the call has then ended. */
const struct request *client_call_begin(struct client_call *call, struct text *timeout,
                                        char *storage);

/* The reply's head, or its trailers. May take `block`. The last one ends the call. */
void client_call_take_block(struct client_call *call, struct headers *block, bool is_last);

/* The same, for a head that is not the last block and is known to equal grpc_plain_head. */
void client_call_take_plain_head(struct client_call *call);
void client_call_fail_too_large(struct client_call *call, size_t header_size);

/* As call_end, for a status that the backend gave. */
void client_call_end(struct client_call *call, struct status status);
