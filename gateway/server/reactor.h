/* One thread with one loop. It owns its client connections, its upstream connections and their
 * calls. These functions are for the control thread, and work by mail. */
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

/* Embedded by whoever starts reactors. Both run on the control thread. */
struct reactor_callbacks {
    struct loop *loop;
    /* A step of a reload is over. */
    void (*on_reloaded)(struct reactor_callbacks *callbacks, bool has_succeeded);
    /* A drain has left the reactor no client. */
    void (*on_drained)(struct reactor_callbacks *callbacks);
};

/* Starts the thread. It needs a plan before any client. NULL on failure, with the cause in errno.
 */
struct reactor *reactor_new(struct reactor_callbacks *callbacks, size_t index,
                            struct log_writer *access_log);

/* Has its clients give way in that overload. Before it has a plan. */
void reactor_join_overload(struct reactor *reactor, struct overload *overload);

enum reload_step {
    RELOAD_PREPARE, /* Make a router for the plan. One of the others must follow. */
    RELOAD_SWITCH,  /* Route new calls by it, and drain the clients of doors that have closed. */
    RELOAD_DISCARD,
};

/* The plan is borrowed until on_reloaded, and there may be no other step before that. */
void reactor_reload(struct reactor *reactor, enum reload_step step, struct snapshot *snapshot);

/* Takes `client`, which the reactor frees once its connection has closed. */
void reactor_add_client(struct reactor *reactor, struct client *client);
size_t reactor_connection_count(struct reactor *reactor);

/* Has it refresh its fleet. */
void reactor_refresh(struct reactor *reactor);

/* At most once. No client may be adopted afterwards. */
void reactor_drain(struct reactor *reactor);

/* Closes whatever is left, and joins the thread. */
void reactor_stop(struct reactor *reactor);
/* Only once every reactor has stopped and the control loop has turned, since they mail one another.
 */
void reactor_free(struct reactor *reactor);
