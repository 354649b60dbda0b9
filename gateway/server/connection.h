/* A client's connection. Its first bytes, after any PROXY header, select TLS, HTTP/2 or HTTP/1.1,
 * and the frontend for that protocol handles the rest. */
#pragma once

#include "rpc/net/socket.h"
#include "rpc/transport/frontend.h"

struct connection {
    struct socket socket;      /* Close it to end the connection at once. */
    struct link link;          /* For the owner's use. */
    struct frontend *frontend; /* NULL until the protocol is known. */
    int64_t opened_ns;

    /* The rest is private. */
    void (*on_close)(struct connection *connection);
    struct service *service;
    struct tls_context *tls;
    const struct trusted_proxies *proxies; /* NULL if the listener has none. */
    struct proxy_header *proxy_header;     /* NULL unless the listener requires one. */
    size_t preface_length;                 /* How many bytes of the HTTP/2 preface have arrived. */
    struct timer timeout;                  /* The handshake timeout, and later the idle timeout. */
    struct timer max_age;
    struct service tls_required;
    bool is_draining;
};

/* Takes `fd` and retains `tls`, which may be NULL. `on_close` runs once, from the task queue, and
 * may free the connection. */
void connection_init(struct connection *connection, struct loop *loop, int fd,
                     struct tls_context *tls, struct service *service,
                     void (*on_close)(struct connection *connection));

/* Lets `proxies`, which the connection borrows, name the client. Call it straight after init. */
void connection_trust(struct connection *connection, const struct trusted_proxies *proxies);

/* Finishes the calls in flight, then closes. Draining a second time has no effect. */
void connection_drain(struct connection *connection);

/* Closes at once and cancels the calls. Notifies the client if its protocol has a way to. */
void connection_abandon(struct connection *connection);
