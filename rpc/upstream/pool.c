#include "rpc/upstream/pool.h"

#include "rpc/upstream/connection.h"
#include "rpc/upstream/eviction.h"

enum { SWEEP_MS = 5000 };

/* Placing calls. */

static bool is_isolated(const struct pool *pool, const struct connection_group *group) {
    return group == &pool->groups[POOL_ISOLATED];
}

static bool is_at_limit(const struct pool *pool, const struct connection_group *group) {
    return group->connections.length + pool->busy.length >= pool->transport->most_connections;
}

bool pool_is_exhausted(const struct pool *pool, const struct connection_group *group) {
    return pool->backoff_ns || (is_at_limit(pool, group) && !group->connecting);
}

static bool needs_connection(struct subchannel *subchannel, const struct connection_group *group) {
    const struct pool *pool = &subchannel->pool;
    if (subchannel->is_closed || timer_is_running(&pool->retry) || is_at_limit(pool, group))
        return false;
    if (subchannel->health.reach != REACH_FINE || subchannel->health.is_silent)
        return !group->connecting && !is_isolated(pool, group);
    size_t wanted = group->waiting.length;
    if (wanted && eviction_lacks_descriptors(subchannel->loop))
        wanted -= group->waiting.stalled.length;
    if (pool->local_failure_ns)
        wanted = size_min(wanted, 1);
    return group->connecting * (is_isolated(pool, group) ? 1 : pool->capacity) < wanted;
}

static struct connection *find_room(struct subchannel *subchannel, struct connection_group *group,
                                    enum room least) {
    const struct transport *transport = subchannel->pool.transport;
    bool must_be_idle = least == ROOM_GOOD && is_isolated(&subchannel->pool, group);
    if (subchannel->health.is_silent)
        return NULL;
    /* Poor room is looked for from the back, so that all connections share it. */
    for (struct link *link = least == ROOM_GOOD ? group->connections.first
                                                : group->connections.last;
         link; link = least == ROOM_GOOD ? link->next : link->previous) {
        struct client_connection *client = client_at(link);
        if (transport->room(client) >= least &&
            !(must_be_idle && transport->next_call(client, NULL)))
            return connection_of(link);
    }
    return NULL;
}

static void open_call(struct connection *connection, struct client_call *call) {
    struct pool *pool = &connection->subchannel->pool;
    connection->was_used = true;
    connection_move_to_front(connection, &connection->group->connections);
    pool->transport->open(&connection->client, call);
    if (pool->transport->most_idle && pool->transport->room(&connection->client) == ROOM_NONE)
        connection_move_to_front(connection, &pool->busy);
}

/* Puts the waiting calls of `group` on the connections of `host`. */
static void fill_room(struct subchannel *subchannel, struct connection_group *group,
                      struct connection_group *host, enum room least) {
    for (struct connection *connection;
         group->waiting.length && (connection = find_room(subchannel, host, least));)
        open_call(connection, wait_queue_take(&group->waiting));
}

static void place_group(struct subchannel *subchannel, struct connection_group *group) {
    fill_room(subchannel, group, group, ROOM_GOOD);
    while (needs_connection(subchannel, group))
        connection_open(subchannel, group, subchannel->pool.address_index, MOST_ADDRESSES_TRIED);
    if (!group->waiting.length || !pool_is_exhausted(&subchannel->pool, group))
        return;
    fill_room(subchannel, group, group, ROOM_POOR);
    /* With no connection of its own to hope for, a call may share one after all. */
    struct connection_group *other =
        &subchannel->pool
             .groups[is_isolated(&subchannel->pool, group) ? POOL_SHARED : POOL_ISOLATED];
    if (!group->connections.first)
        fill_room(subchannel, group, other, ROOM_POOR);
    if (group->waiting.length)
        eviction_note_wait(subchannel);
}

void pool_place_calls(struct subchannel *subchannel) {
    struct connection_group *groups = subchannel->pool.groups;
    const struct subchannel_health *health = &subchannel->health;
    if (groups[POOL_SHARED].waiting.length || health->reach != REACH_FINE || health->is_silent)
        place_group(subchannel, &groups[POOL_SHARED]);
    if (groups[POOL_ISOLATED].waiting.length)
        place_group(subchannel, &groups[POOL_ISOLATED]);
}

void pool_start_call(struct subchannel *subchannel, struct waiter *waiter) {
    struct pool *pool = &subchannel->pool;
    struct client_call *call = waiter->call;
    bool is_risky = !pool->transport->most_idle &&
                    http2_head_is_risky(&call->request->headers, pool->limits.header_size);
    struct connection_group *group = &pool->groups[is_risky ? POOL_ISOLATED : POOL_SHARED];
    struct connection *connection =
        group->waiting.length ? NULL : find_room(subchannel, group, ROOM_GOOD);
    /* The backend may close the connection for it. */
    call->is_blameless = is_risky;
    if (connection)
        open_call(connection, call);
    else if (wait_queue_add(&group->waiting, waiter))
        place_group(subchannel, group);
    else
        call_fail_to_hold(&call->call);
}

void pool_fail_waiting_calls(struct subchannel *subchannel) {
    for (size_t kind = 0; kind < POOL_KINDS; kind++) {
        struct wait_queue *waiting = &subchannel->pool.groups[kind].waiting;
        while (waiting->length)
            call_end(&wait_queue_take(waiting)->call, subchannel_down_status(subchannel));
    }
}

static void on_retry(struct timer *timer) {
    struct subchannel *subchannel = CONTAINER_OF(timer, struct subchannel, pool.retry);
    struct pool *pool = &subchannel->pool;
    pool_place_calls(subchannel);
    if (!timer_is_running(timer) && !pool->groups[POOL_SHARED].connecting &&
        !pool->groups[POOL_ISOLATED].connecting)
        pool->local_failure_ns = 0;
}

/* Spare connections. */

void pool_schedule_sweep(struct subchannel *subchannel) {
    if (!timer_is_running(&subchannel->pool.sweep))
        timer_start_in(&subchannel->pool.sweep, subchannel->loop, SWEEP_MS * MILLISECOND);
}

/* Keeps one HTTP/2 connection for shared use, and any other for as long as it gets calls. */
static void sweep(struct timer *timer) {
    struct subchannel *subchannel = CONTAINER_OF(timer, struct subchannel, pool.sweep);
    struct pool *pool = &subchannel->pool;
    for (size_t kind = 0; kind < POOL_KINDS; kind++) {
        struct list *connections = &pool->groups[kind].connections;
        LIST_EACH (link, connections) {
            struct connection *connection = connection_of(link);
            if (kind == POOL_SHARED && link == connections->first)
                continue;
            if (connection->was_used || connection->is_connecting ||
                pool->transport->next_call(&connection->client, NULL))
                pool_schedule_sweep(subchannel);
            else
                connection_retire(connection);
            connection->was_used = false;
        }
    }
}

/* Starting and ending. */

void pool_refresh(struct subchannel *subchannel) {
    if (!subchannel->pool.is_resolving)
        return;
    struct host_answer answer = host_read(subchannel->endpoint->host, 0);
    if (answer.count || (answer.failure && subchannel->health.reach == REACH_FINE)) {
        timer_stop(&subchannel->pool.retry);
        pool_place_calls(subchannel);
    }
}

static void close_all(struct list *connections) {
    LIST_EACH (link, connections)
        client_close(client_at(link), 0);
}

void pool_close(struct subchannel *subchannel) {
    struct pool *pool = &subchannel->pool;
    timer_stop(&pool->retry);
    timer_stop(&pool->sweep);
    timer_stop(&pool->review);
    pool_fail_waiting_calls(subchannel);
    for (size_t kind = 0; kind < POOL_KINDS; kind++)
        close_all(&pool->groups[kind].connections);
    close_all(&pool->busy);
    close_all(&pool->retired);
}

bool pool_is_empty(const struct pool *pool) {
    return !pool->groups[POOL_SHARED].connections.first &&
           !pool->groups[POOL_ISOLATED].connections.first && !pool->busy.first &&
           !pool->retired.first;
}

void pool_init(struct subchannel *subchannel) {
    bool is_http1 = subchannel->endpoint->settings.protocol == PROTOCOL_HTTP1;
    subchannel->pool = (struct pool){.transport = is_http1 ? &http1_transport : &http2_transport,
                                     .limits = HTTP2_USUAL_LIMITS,
                                     .capacity = UINT32_MAX,
                                     .retry.on_due = on_retry,
                                     .sweep.on_due = sweep,
                                     .review.on_due = eviction_review};
}
