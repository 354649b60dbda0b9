/* One endpoint as all threads share it: where it is, how to reach it, and what is known of its
 * health. It outlives any reload that leaves it as it was. Any thread may use it. */
#pragma once

#include "rpc/call/request.h"
#include "rpc/net/resolver.h"
#include "rpc/upstream/settings.h"

#include <pthread.h>
#include <stdatomic.h>

enum { CAUSE_SIZE = 160 };

/* What the control thread has to say. Each loop adds its own experience: see endpoint.h. */
enum verdict {
    VERDICT_FIT,
    VERDICT_UNTRIED, /* It has yet to answer its first health check. */
    VERDICT_UNFIT,
};

/* Embedded by its maker, who sets the fields down to `free` before sharing it. */
struct backend {
    struct address address; /* Unless it has a `host`. Empty if it only stands for a missing one. */
    struct host *host;      /* A reference, or NULL. */
    uint16_t port;
    struct connection_settings settings;
    bool needs_slot;                       /* Its calls must pass their target's gate. */
    void (*free)(struct backend *backend); /* After the last reference, on any thread. */

    char *name;  /* As it was written, or the address that was discovered. */
    char *label; /* As in "upstream search: 10.0.0.1:9001". */

    /* How many loops have calls on it, and how many wait for the answer to a ping. */
    atomic_int busy_loops, silent_loops;

    /* The rest is private. */
    atomic_size_t references;
    _Atomic enum verdict verdict;
    struct {
        pthread_mutex_t lock;
        char unfitness[CAUSE_SIZE], unreachability[CAUSE_SIZE];
        size_t unreachable_count, ejected_count; /* Of the loops that find it so. */
    } shared;                                    /* Holding `lock`. */
};

/* Zeroes the backend, and copies the names. The caller has the only reference. */
MUST_USE bool backend_init(struct backend *backend, const char *upstream, const char *name);

struct backend *backend_retain(struct backend *backend);
/* Accepts NULL. */
void backend_release(struct backend *backend);

/* Whether anything changed, in which case each loop's fleet needs a refresh. */
bool backend_set_verdict(struct backend *backend, enum verdict verdict, const char *cause);
/* Writes `cause` only if the backend is unfit. */
enum verdict backend_verdict(struct backend *backend, char cause[CAUSE_SIZE]);

/* For endpoints. Each returns whether this loop is the first to say so, or the last to take it
 * back. `cause` may be NULL. */
bool backend_note_unreachable(struct backend *backend, bool is_so, const char *cause);
bool backend_note_ejected(struct backend *backend, bool is_so);

/* The worst that any thread knows of it, for the operator. */
struct backend_health {
    enum { BACKEND_UP, BACKEND_EJECTED, BACKEND_DOWN } state;
    char cause[CAUSE_SIZE];
};

struct backend_health backend_health(struct backend *backend);

/* A request of the gateway's own to this backend: a gRPC call, or else a GET. It ends as
 * request_init does. */
MUST_USE struct status backend_request_init(struct request *request, const struct backend *backend,
                                            struct text path, struct loop *loop);
