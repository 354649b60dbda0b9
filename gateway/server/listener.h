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

/* A socket that one process hands to the next. This is part of upgrade/protocol.h. */
struct listening_socket {
    struct address wanted; /* As configured, so its port may be zero. */
    int fd;
    bool is_admin;
    bool is_kept; /* The new process's configuration has it too. */
};

/* The owner zeroes the struct and sets the first three fields. */
struct listeners {
    struct loop *loop;
    listener_accept_fn *on_accept;
    void *argument;
    struct list all;
    bool is_on_hold; /* The sockets accept nobody, and closing an inherited one keeps its file. */
    /* Optional, and borrowed. An update takes a socket from here, and sets its `is_kept`, rather
     * than open one for the same address. */
    struct listening_socket *inherited;
    size_t inherited_count;
};

/* Opens and closes sockets to match `config`, and logs each change. A socket whose address is
 * unchanged stays open. On failure, logs the cause, changes nothing and returns false. */
MUST_USE bool listeners_update(struct listeners *listeners, const struct config *config,
                               const struct listener_names *names);

/* Ends `is_on_hold`. */
void listeners_start(struct listeners *listeners);

/* Fills one entry of `out` for each of `all`. */
void listeners_describe(struct listeners *listeners, struct listening_socket *out);
/* Closes every listener. `sockets` is what listeners_describe filled. A socket that is kept keeps
 * its backlog and its file, for the new process. The others are closed as in a drain. */
void listeners_hand_over(struct listeners *listeners, const struct listening_socket *sockets);

/* Ends any pause in accepting. */
void listeners_resume(struct listeners *listeners);

/* The admin listener reserves a few file descriptors, so that probes are answered when clients have
 * taken all others. This replaces the ones that it has used. Call it after every turn. */
void listeners_reserve_fds(struct listeners *listeners);

/* Closes every listener except the admin listener. Connections in the kernel's backlog are accepted
 * first, so that none is reset. */
void listeners_drain(struct listeners *listeners);

void listeners_close(struct listeners *listeners);
