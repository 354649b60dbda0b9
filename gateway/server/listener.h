/* The listening sockets. They run on the control thread's loop. */
#pragma once

#include "gateway/server/listener_names.h"

#include <stdatomic.h>

/* The listener settings under which a connection was accepted. A reload closes the generation if it
 * removes the listener or changes which clients are allowed or trusted, and its connections are
 * then drained. Any thread may use a generation. */
struct listener_generation {
    atomic_size_t references;
    atomic_bool is_closed;
    bool is_admin;
    struct trusted_proxies proxies;
    struct ip_range ranges[]; /* What `proxies` borrows. */
};

struct listener_generation *listener_generation_retain(struct listener_generation *generation);
void listener_generation_release(struct listener_generation *generation);

/* Takes the non-blocking `fd` and borrows the rest. Returns false to pause accepting. */
typedef bool listener_accept_fn(void *argument, int fd, struct listener_generation *generation,
                                struct tls_context *tls);

/* The owner zeroes the struct and sets the first three fields. */
struct listeners {
    struct loop *loop;
    listener_accept_fn *on_accept;
    void *argument;
    struct list all;
};

/* Opens and closes sockets to match `config`, and logs each change. A socket whose address is
 * unchanged stays open. On failure, logs the cause, changes nothing and returns false. */
MUST_USE bool listeners_update(struct listeners *listeners, const struct config *config,
                               const struct listener_names *names);

/* Ends any pause in accepting. */
void listeners_resume(struct listeners *listeners);

/* The admin listener reserves a few file descriptors, so that probes are answered when clients have
 * taken all others. This replaces the ones that it has used. Call it after every turn. */
void listeners_reserve_fds(struct listeners *listeners);

/* Closes every listener except the admin listener. Connections in the kernel's backlog are accepted
 * first, so that none is reset. */
void listeners_drain(struct listeners *listeners);

void listeners_close(struct listeners *listeners);
