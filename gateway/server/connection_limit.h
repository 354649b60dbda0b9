/* Assigns new clients to reactors, within `limits.connections` and the file descriptor limit. Near
 * either limit, the connection that has gone longest without progress is closed to make room. Only
 * the control thread may call these functions. */
#pragma once

#include "gateway/server/reactor.h"

struct connection_limit {
    struct overload overload; /* The owner adds the reactors to it, and closes it. */

    /* The rest is private. */
    struct loop *loop;
    struct listeners *listeners;
    struct reactor **reactors;
    size_t reactor_count, max_connections, next_reactor;
    struct list waiting;      /* Accepted clients for which there is no room yet. */
    int64_t waiting_since_ns; /* When the queue last began to wait without progress, or zero. */
    bool is_refusing;
    struct timer retry;
    struct task report; /* Posted by a reactor after an overload round. */
    struct {
        atomic_size_t waiting_count;
        atomic_bool needs_fds, has_freed, are_all_busy, is_report_posted;
    } shared;
};

/* A process has one instance. Returns false when memory runs out. Needs a fini in either case. */
MUST_USE bool connection_limit_init(struct connection_limit *limit, struct loop *loop,
                                    struct listeners *listeners, struct reactor **reactors,
                                    size_t reactor_count);
/* Call it once no other thread is running and the control loop has turned. */
void connection_limit_fini(struct connection_limit *limit);

/* Behaves as listener_accept_fn. `max_connections` is the limit from now on. */
bool connection_limit_add(struct connection_limit *limit, size_t max_connections, int fd,
                          struct listener_generation *generation, struct tls_context *tls);

/* Closes the waiting clients. The owner calls it once it has stopped accepting. */
void connection_limit_refuse_waiting(struct connection_limit *limit);
