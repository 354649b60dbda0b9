/* A reactor is one thread with one loop. It owns its client connections, its upstream connections
 * and their calls. Only the control thread calls these functions, which post to the reactor. */
#pragma once

#include "gateway/routing/snapshot.h"
#include "gateway/server/listener.h"
#include "gateway/server/overload.h"
#include "gateway/stats/log_writer.h"

/* An accepted connection. The control thread owns it until reactor_add_client. */
struct client {
    struct connection connection; /* Only `link` may be used before the reactor has the client. */
    struct reactor *reactor;
    struct task arrival;
    int fd;
    struct listener_generation *generation;
    struct tls_context *tls; /* A reference, which passes to `connection`. May be NULL. */
};

/* Takes `fd` and retains the rest. When memory runs out, closes `fd` and returns NULL. */
struct client *client_new(int fd, struct listener_generation *generation, struct tls_context *tls);
/* Closes and frees a client that was never added to a reactor. */
void client_refuse(struct client *client);

/* Embedded by the owner of the reactors. Both callbacks run on `loop`, the control loop. */
struct reactor_callbacks {
    struct loop *loop;
    /* The reactor has finished a reload step. */
    void (*on_reloaded)(struct reactor_callbacks *callbacks, bool has_succeeded);
    /* The reactor is draining, and its last client has closed. */
    void (*on_drained)(struct reactor_callbacks *callbacks);
};

/* Starts the thread. The reactor needs a snapshot before it is given a client. Returns NULL on
 * failure, with the cause in errno. */
struct reactor *reactor_new(struct reactor_callbacks *callbacks, size_t index,
                            struct log_writer *access_log);

/* Lets `overload` evict the reactor's clients. Call it before the first reload step. */
void reactor_join_overload(struct reactor *reactor, struct overload *overload);

enum reload_step {
    RELOAD_PREPARE, /* Builds a router for the snapshot. A switch or a discard must follow. */
    RELOAD_SWITCH,  /* Routes new calls by that router, and drains closed listener generations. */
    RELOAD_DISCARD,
};

/* Borrows `snapshot` until on_reloaded. No other step may start before then. */
void reactor_reload(struct reactor *reactor, enum reload_step step, struct snapshot *snapshot);

/* Takes `client`, which the reactor frees once its connection has closed. */
void reactor_add_client(struct reactor *reactor, struct client *client);
size_t reactor_connection_count(struct reactor *reactor);

/* Makes the reactor refresh its channel pool. */
void reactor_refresh(struct reactor *reactor);

/* Makes the health service report NOT_SERVING. Clients are still served. Call it at most once. */
void reactor_fail_health_checks(struct reactor *reactor);

/* Call it at most once. No client may be added afterwards. If the process `is_replaced`, the health
 * service still reports SERVING. */
void reactor_drain(struct reactor *reactor, bool is_replaced);

/* Closes the remaining connections and joins the thread. */
void reactor_stop(struct reactor *reactor);
/* Call it after every reactor has stopped and the control loop has turned, because the reactors
 * post to each other. */
void reactor_free(struct reactor *reactor);
