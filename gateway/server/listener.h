/* The listening sockets, on the control thread's loop. */
#pragma once

#include "gateway/server/listener_names.h"

#include <stdatomic.h>

/* The terms on which a client came in. They end when a reload removes its listener, or changes whom
 * that lets in, and the client's connection is then drained. Any thread may use a door. */
struct listener_generation {
    atomic_size_t references;
    atomic_bool is_closed;
    bool is_admin;
};

struct listener_generation *listener_generation_retain(struct listener_generation *generation);
void listener_generation_release(struct listener_generation *generation);

/* Takes `fd`, which is non-blocking, and borrows the rest. False asks for a pause in accepting. */
typedef bool listener_accept_fn(void *argument, int fd, struct listener_generation *generation,
                                struct tls_context *tls);

/* Zero it, then set the first three fields. */
struct listeners {
    struct loop *loop;
    listener_accept_fn *on_accept;
    void *argument;
    struct list all;
};

/* Listens where `config` says and nowhere else, and logs what changes. A socket whose address stays
 * is kept. False after logging a failure, and then nothing has changed. */
MUST_USE bool listeners_update(struct listeners *listeners, const struct config *config,
                               const struct listener_names *names);

/* Ends any pause in accepting. */
void listeners_resume(struct listeners *listeners);

/* The admin address keeps a few descriptors for itself, so that probes are answered when clients
 * have taken all the others. This takes back those that it has used. Call it after every turn. */
void listeners_reserve_fds(struct listeners *listeners);

/* Closes all but the admin address. It first accepts the clients that the kernel has let in
 * already, so that none of them is reset. */
void listeners_drain(struct listeners *listeners);

void listeners_close(struct listeners *listeners);
