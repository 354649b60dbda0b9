#include "rpc/upstream/connection.h"

#include "rpc/base/log.h"
#include "rpc/upstream/eviction.h"
#include "rpc/upstream/standing.h"
#include "rpc/upstream/upstream.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

enum { FIRST_BACKOFF_MS = 50, LONGEST_BACKOFF_MS = 1500 };

/* Failures to connect. */

static void back_off(struct endpoint *endpoint, int64_t longest_ms) {
    struct pool *pool = &endpoint->pool;
    int64_t backoff_ns = pool->backoff_ns ? 2 * pool->backoff_ns : FIRST_BACKOFF_MS * MILLISECOND;
    pool->backoff_ns =
        backoff_ns < longest_ms * MILLISECOND ? backoff_ns : longest_ms * MILLISECOND;
    /* The clock's low digits are jitter enough to keep gateways from retrying in step. */
    int64_t jitter_ns = loop_now(endpoint->loop) % 1009 * pool->backoff_ns / 4 / 1009;
    timer_start_in(&pool->retry, endpoint->loop, pool->backoff_ns - jitter_ns);
}

static bool has_usable_connection(struct endpoint *endpoint) {
    struct pool *pool = &endpoint->pool;
    for (size_t kind = 0; kind < POOL_KINDS; kind++) {
        if (pool->groups[kind].connecting)
            return true;
        LIST_EACH (link, &pool->groups[kind].connections)
            if (!endpoint->standing.is_silent && !connection_of(link)->was_silent &&
                pool->transport->is_usable(client_at(link)))
                return true;
    }
    return false;
}

/* A worker that answers nothing may be computing. Its slots are what its calls should wait for. */
static bool may_be_computing(const struct endpoint *endpoint) {
    const struct backend *backend = endpoint->backend;
    int64_t silence_ns = loop_now(endpoint->loop) - endpoint->pool.silent_since_ns;
    return endpoint->pool.silent_count &&
           (backend->needs_slot || silence_ns < backend->settings.client.keepalive.interval_ns);
}

/* `error` is an errno value, or zero. */
static void on_connect_failure(struct endpoint *endpoint, const char *cause, int error) {
    struct pool *pool = &endpoint->pool;
    int64_t now_ns = loop_now(endpoint->loop);
    enum reach reach = client_error_is_local(error)            ? REACH_LOCAL_FAILURE
                       : error == ETIMEDOUT || error == EAGAIN ? REACH_TIMED_OUT
                                                               : REACH_FAILED;
    bool is_local = reach == REACH_LOCAL_FAILURE;
    if (!is_local || !pool->local_failure_ns)
        pool->local_failure_ns = is_local ? now_ns : 0;
    back_off(endpoint, is_local ? FIRST_BACKOFF_MS : LONGEST_BACKOFF_MS);
    bool has_stopped_listening = error == ECONNREFUSED || error == ENOENT;
    bool is_worth_waiting = has_usable_connection(endpoint) ||
                            (pool->busy.first && !has_stopped_listening) ||
                            (reach == REACH_TIMED_OUT && may_be_computing(endpoint)) ||
                            (is_local && now_ns - pool->local_failure_ns <
                                             endpoint->backend->settings.connect_timeout_ns);
    if (!is_worth_waiting) {
        standing_note_unreachable(endpoint, reach, cause);
        pool_fail_waiting_calls(endpoint);
        eviction_watch(endpoint);
    }
    pool_place_calls(endpoint);
}

/* Connections. */

static void note_answer(struct endpoint *endpoint) {
    struct pool *pool = &endpoint->pool;
    pool->answered_ns = loop_now(endpoint->loop);
    pool->backoff_ns = pool->local_failure_ns = 0;
    timer_stop(&pool->retry);
    standing_note_connected(endpoint);
}

static bool stop_connecting(struct connection *connection) {
    if (!connection->is_connecting)
        return false;
    connection->is_connecting = false;
    timer_stop(&connection->timeout);
    if (connection->group)
        connection->group->connecting--;
    else
        connection->endpoint->pool.is_probing = false;
    return true;
}

void connection_retire(struct connection *connection) {
    connection_move_to_front(connection, &connection->endpoint->pool.retired);
    connection->client.is_retired = true;
    socket_wake(&connection->client.socket);
}

/* The latest is used first, so that those which only a peak needed go idle and close. */
static void return_to_pool(struct connection *connection) {
    struct pool *pool = &connection->endpoint->pool;
    struct connection_group *group = connection->group;
    connection_move_to_front(connection, &group->connections);
    if (group->connections.length - group->connecting <= pool->transport->most_idle)
        return;
    connection_move_to_front(connection, &pool->retired);
    client_close(&connection->client, 0);
}

static void on_connected(struct connection *connection) {
    struct endpoint *endpoint = connection->endpoint;
    struct pool *pool = &endpoint->pool;
    stop_connecting(connection);
    pool->address_index = connection->address_index;
    pool->capacity = pool->transport->capacity(&connection->client);
    if (pool->transport->most_idle)
        eviction_watch(endpoint);
    else
        pool_schedule_sweep(endpoint);
    note_answer(endpoint);
}

static void on_silence_change(struct connection *connection) {
    struct endpoint *endpoint = connection->endpoint;
    connection->was_silent = connection->client.is_silent;
    if (!connection->was_silent) {
        endpoint->pool.silent_count--;
        note_answer(endpoint);
        return;
    }
    if (!endpoint->pool.silent_count++)
        endpoint->pool.silent_since_ns = loop_now(endpoint->loop);
    standing_note_silent(endpoint);
}

static void on_connection_change(struct client_connection *client) {
    struct connection *connection = CONTAINER_OF(client, struct connection, client);
    struct endpoint *endpoint = connection->endpoint;
    const struct transport *transport = endpoint->pool.transport;
    if (!connection->group) {
        stop_connecting(connection);
        endpoint->pool.answered_ns = loop_now(endpoint->loop);
        connection_retire(connection);
        return;
    }
    /* One that allows no streams yet is still connecting, and will time out if it stays so. */
    if (connection->is_connecting && transport->room(client) != ROOM_NONE)
        on_connected(connection);
    if (client->is_silent != connection->was_silent)
        on_silence_change(connection);
    /* One long stream can keep it open for ever, so it must not count towards the limit. */
    if (client->is_ready && !transport->is_usable(client))
        connection_move_to_front(connection, &endpoint->pool.retired);
    else if (transport->most_idle)
        return_to_pool(connection);
    pool_place_calls(endpoint);
}

static void on_connection_close(struct client_connection *client, const char *cause) {
    struct connection *connection = CONTAINER_OF(client, struct connection, client);
    struct endpoint *endpoint = connection->endpoint;
    struct pool *pool = &endpoint->pool;
    int error = client->socket.error;
    link_remove(&connection->link);
    pool->silent_count -= connection->was_silent;
    if (client->is_ready && !client->is_retired && endpoint->upstream && !endpoint->is_closed)
        endpoint->upstream->cluster->disturbed_ns = loop_now(endpoint->loop);
    if (client->is_ready && pool->local_failure_ns)
        timer_stop(&pool->retry); /* Its descriptor is free. */
    if (!stop_connecting(connection) || endpoint->is_closed)
        pool_place_calls(endpoint);
    else if (!connection->group) /* A refusal is an answer too. */
        pool->answered_ns =
            error == ETIMEDOUT || error == EAGAIN ? pool->answered_ns : loop_now(endpoint->loop);
    else if (connection->addresses_left && !client_error_is_local(error))
        connection_open(endpoint, connection->group, connection->address_index + 1,
                        connection->addresses_left);
    else
        on_connect_failure(endpoint, cause, error);
    free(connection);
    endpoint_dispose_if_unused(endpoint);
}

static bool probe(struct client_connection *client, int64_t since_ns) {
    struct connection *connection = CONTAINER_OF(client, struct connection, client);
    struct pool *pool = &connection->endpoint->pool;
    if (pool->answered_ns >= since_ns)
        return true;
    if (!pool->is_probing)
        connection_open(connection->endpoint, NULL, connection->address_index, 1);
    return false;
}

static void on_connect_timeout(struct timer *timer) {
    client_close(&CONTAINER_OF(timer, struct connection, timeout)->client, ETIMEDOUT);
}

static void await_name(struct endpoint *endpoint, const char *failure) {
    char cause[CAUSE_SIZE];
    bool is_first_wait = !endpoint->pool.is_resolving;
    endpoint->pool.is_resolving = true;
    if (!failure && is_first_wait) {
        timer_start_in(&endpoint->pool.retry, endpoint->loop,
                       endpoint->backend->settings.connect_timeout_ns);
        return;
    }
    snprintf(cause, sizeof cause, "its name does not resolve (%s)",
             failure ? failure : "no answer from DNS");
    on_connect_failure(endpoint, cause, 0);
}

void connection_open(struct endpoint *endpoint, struct connection_group *group,
                     size_t address_index, size_t addresses_left) {
    static const struct client_ops ops = {on_connection_change, on_connection_close, probe};
    const struct backend *backend = endpoint->backend;
    struct pool *pool = &endpoint->pool;
    struct host_answer answer = backend->host
                                    ? host_read(backend->host, address_index)
                                    : (struct host_answer){.count = 1, .address = backend->address};
    if (answer.count == 0) {
        await_name(endpoint, answer.failure);
        return;
    }
    pool->is_resolving = false;
    address_index %= answer.count;
    struct address address =
        backend->host ? address_with_port(&answer.address.any, backend->port) : answer.address;

    struct connection *connection = malloc(sizeof *connection);
    if (!connection) {
        on_connect_failure(endpoint, errno_text(ENOMEM), ENOMEM);
        return;
    }
    *connection = (struct connection){.endpoint = endpoint,
                                      .group = group,
                                      .is_connecting = true,
                                      .timeout.on_due = on_connect_timeout,
                                      .address_index = address_index,
                                      .addresses_left = size_min(addresses_left, answer.count) - 1};
    list_append(group ? &group->connections : &pool->retired, &connection->link);
    if (group)
        group->connecting++;
    else
        pool->is_probing = true;
    timer_start_in(&connection->timeout, endpoint->loop, backend->settings.connect_timeout_ns);
    struct dial dial = {.address = address,
                        .tls = backend->settings.tls,
                        .server_name = backend->settings.server_name};
    pool->transport->dial(&connection->client, &ops, endpoint->loop, &dial,
                          &backend->settings.client, &pool->limits);
}
