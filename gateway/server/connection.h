/* A client's connection. Its first bytes decide between TLS, HTTP/2 and HTTP/1.1, and the front end
 * for that protocol does the rest. */
#pragma once

#include "rpc/net/socket.h"
#include "rpc/transport/frontend.h"

/* Embedded by its owner. */
struct connection {
    struct socket socket;      /* Closing it is how to end the connection at once. */
    struct link link;          /* For its owner. */
    struct frontend *frontend; /* NULL until the protocol is known. */
    int64_t opened_ns;

    /* The rest is private. */
    void (*on_close)(struct connection *connection);
    struct service *service;
    struct tls_context *tls;
    size_t preface_length; /* How much of HTTP/2's preface has come so far. */
    struct timer timeout;  /* The handshake timeout, and from then on the idle timeout. */
    struct timer max_age;
    struct service tls_required;
    bool is_draining;
};

/* Takes `fd`, and retains `tls`, which may be NULL. `on_close` fires once, from the task queue, and
 * may free it. */
void connection_init(struct connection *connection, struct loop *loop, int fd,
                     struct tls_context *tls, struct service *service,
                     void (*on_close)(struct connection *connection));

/* Finishes the calls in flight, then closes. Only the first request to do so has any effect. */
void connection_drain(struct connection *connection);

/* Closes now, and cancels its calls. The client is told so if its protocol has a way. */
void connection_abandon(struct connection *connection);
