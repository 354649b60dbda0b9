/* Deals new clients to the reactors, within `limits.connections` and the limit on file descriptors.
 * Near either limit, the connection that has gone longest without progress is closed to make room.
 * It belongs to the control thread. */
#pragma once

#include "gateway/server/reactor.h"

struct connection_limit {
    struct overload overload; /* The owner adds the reactors to it, and closes it. */

    /* The rest is private. */
    struct loop *loop;
    struct listeners *listeners;
    struct reactor **reactors;
    size_t reactor_count, most_connections, next_reactor;
    struct list waiting;      /* New clients, for whom there is no room yet. */
    int64_t waiting_since_ns; /* When a client first had to wait since one was let in; or zero. */
    bool is_refusing;
    struct timer retry;
    struct task report; /* Posted by a reactor, after a round. */
    struct {
        atomic_size_t waiting_count;
        atomic_bool needs_fds, has_freed, are_all_busy, is_report_posted;
    } shared;
};

/* There is one in a process. False when memory runs out; it must be finished in either case. */
MUST_USE bool connection_limit_init(struct connection_limit *limit, struct loop *loop,
                                    struct listeners *listeners, struct reactor **reactors,
                                    size_t reactor_count);
/* Once no other thread is running, and the control loop has turned. */
void connection_limit_fini(struct connection_limit *limit);

/* As listener_accept_fn. `limit` is the most clients, from now on. */
bool connection_limit_add(struct connection_limit *limit, size_t most_connections, int fd,
                          struct listener_generation *generation, struct tls_context *tls);

/* Closes the clients that wait. Call it when no more can come. */
void connection_limit_refuse_waiting(struct connection_limit *limit);
