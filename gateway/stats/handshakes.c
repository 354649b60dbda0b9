#include "gateway/stats/handshakes.h"

#include "rpc/base/log.h"
#include "rpc/net/socket.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

enum { QUIET_S = 10, MAX_CAUSES = 16 };

/* Each cause has its own rate limit, so that a scanner's failures cannot hide a real client's. */
struct log_limit {
    const char *cause;
    int64_t quiet_until_ns;
    uint64_t skipped;
};

static _Atomic uint64_t succeeded, failed;

static struct {
    pthread_mutex_t lock;
    struct log_limit limits[MAX_CAUSES];
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Returns the cause's limit, or reuses an expired one. NULL if all are in use. Needs the lock. */
static struct log_limit *find_limit(const char *cause, int64_t now_ns) {
    struct log_limit *oldest = shared.limits;
    for (struct log_limit *limit = shared.limits; limit < shared.limits + MAX_CAUSES; limit++) {
        if (limit->cause == cause)
            return limit;
        oldest = limit->quiet_until_ns < oldest->quiet_until_ns ? limit : oldest;
    }
    if (oldest->quiet_until_ns > now_ns)
        return NULL;
    *oldest = (struct log_limit){.cause = cause};
    return oldest;
}

static bool may_log(const char *cause, uint64_t *skipped) {
    int64_t now_ns = clock_now();
    pthread_mutex_lock(&shared.lock);
    struct log_limit *limit = find_limit(cause, now_ns);
    bool is_due = limit && limit->quiet_until_ns <= now_ns;
    if (is_due) {
        *skipped = limit->skipped;
        *limit = (struct log_limit){cause, now_ns + QUIET_S * SECOND, 0};
    } else if (limit) {
        limit->skipped++;
    }
    pthread_mutex_unlock(&shared.lock);
    return is_due;
}

/* `socket` may be NULL. */
static void log_failure(const char *protocol, const struct socket *socket, const char *prefix,
                        const char *cause) {
    uint64_t skipped = 0;
    if (!may_log(cause, &skipped))
        return;
    struct address peer = socket ? socket_peer(socket) : (struct address){0};
    char client[ADDRESS_TEXT_SIZE] = "a client", more[64] = "";
    if (peer.any.sa_family == AF_INET || peer.any.sa_family == AF_INET6)
        address_format(&peer, client);
    if (skipped)
        snprintf(more, sizeof more, " (and %" PRIu64 " more since the last such line)", skipped);
    log_line("a %s handshake with %s failed: %s%s%s", protocol, client, prefix, cause, more);
}

void handshakes_record(const struct tls_handshake *handshake) {
    const struct socket *socket = handshake->argument; /* Set by socket_accept_tls. */
    atomic_fetch_add_explicit(handshake->failure ? &failed : &succeeded, 1, memory_order_relaxed);
    if (handshake->failure)
        log_failure("TLS", socket, handshake->failure_prefix, handshake->failure);
}

void handshakes_log_proxy_failure(const struct socket *socket, const char *cause) {
    log_failure("PROXY", socket, "", cause);
}

struct handshake_counts handshakes_read(void) {
    return (struct handshake_counts){atomic_load(&succeeded), atomic_load(&failed)};
}
