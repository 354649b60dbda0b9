#include "gateway/server/connection_limit.h"

#include "rpc/base/log.h"
#include "rpc/net/fd_limit.h"

enum {
    MAX_WAITING = 64, /* Further clients wait in the kernel's backlog. */
    /* Long enough for a connection that has just opened to count as idle or stalled. */
    LONGEST_WAIT_MS = 5000,
    RETRY_MS = 50,
    /* A client that is busy, or in a handshake, has shorter gaps than this. */
    IDLE_AFTER_MS = 250,
    UNREAD_AFTER_MS = 8000, /* The same allowance as for the first burst of a reply. */
    FDS_PER_ROUND = 8,
};

/* Eviction, on the reactors. */

/* Returns the time from which the connection counts as idle, or all its calls as stalled. */
static int64_t stall_time(const struct connection *connection) {
    const struct socket *socket = &connection->socket;
    if (!connection->frontend)
        return time_max(connection->opened_ns, socket->transmitted_ns) +
               IDLE_AFTER_MS * MILLISECOND;
    const struct client_usage *client = &connection->frontend->usage;
    int64_t stall_ns = client->idle_since_ns + IDLE_AFTER_MS * MILLISECOND;
    if (socket_has_output(socket))
        stall_ns = socket->transmitted_ns + UNREAD_AFTER_MS * MILLISECOND;
    for (struct link *link = client->calls.first; link && stall_ns != NEVER; link = link->next)
        stall_ns =
            time_max(stall_ns, usage_stall_time(CONTAINER_OF(link, struct call_usage, link)));
    return stall_ns;
}

/* Connections without calls score highest, because closing them loses nothing. A score of 1 means
 * that the connection is not stalled yet, but will be unless its client acts. */
static uint64_t score_client(struct connection *connection) {
    enum { NO_CALL_SHIFT = 30 };
    int64_t now_ns = loop_recent(connection->socket.loop), stall_ns = stall_time(connection);
    if (stall_ns >= now_ns)
        return stall_ns != NEVER;
    bool has_call = connection->frontend && (connection->frontend->usage.calls.first ||
                                             socket_has_output(&connection->socket));
    uint64_t stalled_ms = size_min((size_t)((now_ns - stall_ns) / MILLISECOND), UINT32_MAX);
    return (2 + stalled_ms) << (has_call ? 0 : NO_CALL_SHIFT);
}

static size_t close_client(struct connection *connection, size_t amount) {
    if (score_client(connection) <= 1)
        return 0;
    connection_abandon(connection);
    return 1;
}

static size_t needed(struct overload *overload) {
    struct connection_limit *self = CONTAINER_OF(overload, struct connection_limit, overload);
    bool needs_fds = atomic_exchange(&self->shared.needs_fds, false);
    return size_max(atomic_exchange(&self->shared.waiting_count, 0), needs_fds ? FDS_PER_ROUND : 0);
}

static void on_round_over(struct overload *overload, uint64_t top_score, size_t freed) {
    struct connection_limit *self = CONTAINER_OF(overload, struct connection_limit, overload);
    atomic_store(&self->shared.are_all_busy, top_score == 0);
    if (freed)
        atomic_store(&self->shared.has_freed, true);
    if (!atomic_exchange(&self->shared.is_report_posted, true))
        loop_post(self->loop, &self->report);
}

static void on_near_fd_limit(void *argument) {
    struct connection_limit *self = argument;
    atomic_store(&self->shared.needs_fds, true);
    overload_trigger(&self->overload);
}

/* Admission, on the control thread. */

/* Returns the reactor with the fewest clients, or NULL if the limit is reached. */
static struct reactor *choose_reactor(struct connection_limit *self) {
    size_t total = 0, fewest = SIZE_MAX, chosen = 0;
    for (size_t i = 0; i < self->reactor_count; i++) {
        size_t index = (self->next_reactor + i) % self->reactor_count;
        size_t count = reactor_connection_count(self->reactors[index]);
        total += count;
        if (count < fewest) {
            fewest = count;
            chosen = index;
        }
    }
    if (total >= self->max_connections)
        return NULL;
    self->next_reactor = chosen + 1;
    return self->reactors[chosen];
}

static struct client *take_first(struct connection_limit *self) {
    return CONTAINER_OF(list_shift(&self->waiting), struct client, connection.link);
}

static void admit_waiting(struct connection_limit *self) {
    for (struct reactor *reactor; self->waiting.first && (reactor = choose_reactor(self));) {
        reactor_add_client(reactor, take_first(self));
        self->waiting_since_ns = 0;
        self->is_refusing = false;
    }
    if (self->waiting.first && !self->waiting_since_ns)
        self->waiting_since_ns = loop_now(self->loop);
}

static void admit_or_evict(struct timer *timer) {
    struct connection_limit *self = CONTAINER_OF(timer, struct connection_limit, retry);
    admit_waiting(self);
    if (!self->waiting.first)
        return;
    atomic_store(&self->shared.waiting_count, self->waiting.length);
    overload_trigger(&self->overload);
    timer_start_in(timer, self->loop, RETRY_MS * MILLISECOND);
}

void connection_limit_refuse_waiting(struct connection_limit *self) {
    timer_stop(&self->retry);
    while (self->waiting.first)
        client_refuse(take_first(self));
}

static void on_report(struct task *task) {
    struct connection_limit *self = CONTAINER_OF(task, struct connection_limit, report);
    atomic_store(&self->shared.is_report_posted, false);
    bool has_freed = atomic_exchange(&self->shared.has_freed, false);
    admit_waiting(self);
    if (has_freed)
        listeners_resume(self->listeners);
    if (!self->waiting.first)
        return;
    if (atomic_load(&self->shared.are_all_busy) ||
        loop_now(self->loop) - self->waiting_since_ns > LONGEST_WAIT_MS * MILLISECOND) {
        if (!self->is_refusing)
            log_line("closing new connections while %zu are open (limits.connections)",
                     self->max_connections);
        self->is_refusing = true;
        connection_limit_refuse_waiting(self);
    }
    /* A round visits every client, so a flood of new ones must not keep rounds running. */
    timer_start_in(&self->retry, self->loop, has_freed ? 0 : RETRY_MS * MILLISECOND);
}

bool connection_limit_add(struct connection_limit *self, size_t max_connections, int fd,
                          struct listener_generation *generation, struct tls_context *tls) {
    struct client *client = client_new(fd, generation, tls);
    if (!client)
        return true;
    list_append(&self->waiting, &client->connection.link);
    self->max_connections = max_connections;
    if (timer_is_running(&self->retry))
        admit_waiting(self);
    else
        admit_or_evict(&self->retry);
    return self->waiting.length < MAX_WAITING;
}

bool connection_limit_init(struct connection_limit *self, struct loop *loop,
                           struct listeners *listeners, struct reactor **reactors,
                           size_t reactor_count) {
    *self = (struct connection_limit){
        .loop = loop,
        .listeners = listeners,
        .reactors = reactors,
        .reactor_count = reactor_count,
        .overload = {score_client, close_client, needed, .on_round_over = on_round_over},
        .retry.on_due = admit_or_evict,
        .report.run = on_report};
    if (!overload_init(&self->overload, reactor_count))
        return false;
    fd_limit_on_near(on_near_fd_limit, self);
    return true;
}

void connection_limit_fini(struct connection_limit *self) {
    fd_limit_on_near(NULL, NULL);
    overload_fini(&self->overload);
}
