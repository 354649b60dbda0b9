/* One endpoint as all threads share it: where it is, how to reach it, and what is known of its
 * health. It outlives any reload that leaves it as it was. Any thread may use it. */
#pragma once

#include "rpc/call/request.h"
#include "rpc/net/resolver.h"
#include "rpc/upstream/settings.h"

#include <pthread.h>
#include <stdatomic.h>

enum { CAUSE_SIZE = 160 };
enum { MOST_ADDRESSES_TRIED = 16 }; /* How many addresses of one name a connection tries. */

/* What the control thread has to say. Each loop adds its own experience: see endpoint.h. */
enum health_status {
    HEALTH_STATUS_HEALTHY,
    HEALTH_STATUS_UNKNOWN, /* It has yet to answer its first health check. */
    HEALTH_STATUS_UNHEALTHY,
};

/* Embedded by its maker, who sets the fields down to `free` before sharing it. */
struct endpoint {
    struct address address; /* Unless it has a `host`. Empty if it only stands for a missing one. */
    struct host *host;      /* A reference, or NULL. */
    uint16_t port;
    struct connection_settings settings;
    bool needs_slot;                         /* Its calls must pass their target's gate. */
    void (*free)(struct endpoint *endpoint); /* After the last reference, on any thread. */

    char *name;  /* As it was written, or the address that was discovered. */
    char *label; /* As in "upstream search: 10.0.0.1:9001". */

    /* How many loops have calls on it, and how many wait for the answer to a ping. */
    atomic_int busy_loops, silent_loops;

    /* The rest is private. */
    atomic_size_t references;
    _Atomic enum health_status health_status;
    struct {
        pthread_mutex_t lock;
        char unhealthy_cause[CAUSE_SIZE], unreachable_cause[CAUSE_SIZE];
        size_t unreachable_count, ejected_count; /* Of the loops that find it so. */
    } shared;                                    /* Holding `lock`. */
};

/* Zeroes the backend, and copies the names. The caller has the only reference. */
MUST_USE bool endpoint_init(struct endpoint *endpoint, const char *upstream_name, const char *name);

struct endpoint *endpoint_retain(struct endpoint *endpoint);
/* Accepts NULL. */
void endpoint_release(struct endpoint *endpoint);

/* Whether anything changed, in which case each loop's fleet needs a refresh. */
bool endpoint_set_health_status(struct endpoint *endpoint, enum health_status status,
                                const char *cause);
/* Writes `cause` only if the backend is unfit. */
enum health_status endpoint_health_status(struct endpoint *endpoint, char cause[CAUSE_SIZE]);

/* For endpoints. Each returns whether this loop is the first to say so, or the last to take it
 * back. `cause` may be NULL. */
bool endpoint_note_unreachable(struct endpoint *endpoint, bool is_unreachable, const char *cause);
bool endpoint_note_ejected(struct endpoint *endpoint, bool is_ejected);

/* The worst that any thread knows of it, for the operator. */
struct endpoint_health {
    enum { ENDPOINT_UP, ENDPOINT_EJECTED, ENDPOINT_DOWN } state;
    char cause[CAUSE_SIZE];
};

struct endpoint_health endpoint_health(struct endpoint *endpoint);

/* A request of the gateway's own to this backend: a gRPC call, or else a GET. It ends as
 * request_init does. */
MUST_USE struct status endpoint_request_init(struct request *request,
                                             const struct endpoint *endpoint, struct text path,
                                             struct loop *loop);
