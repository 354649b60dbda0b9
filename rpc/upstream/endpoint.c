#include "rpc/upstream/endpoint.h"

#include "rpc/base/log.h"
#include "rpc/base/memory.h"
#include "rpc/http2/client.h"
#include "rpc/upstream/standing.h"
#include "rpc/upstream/upstream.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MOST_CONNECTIONS = 256,
    MOST_ADDRESSES_TRIED = 16,
    FIRST_BACKOFF_MS = 50,
    LONGEST_BACKOFF_MS = 1500
};

struct connection {
    struct http2_client client;
    struct endpoint *endpoint;
    struct link link;
    bool is_connecting;
    struct timer timeout;
    size_t address_index, addresses_left;
};

struct endpoint_call {
    struct http2_call http2;
    struct endpoint *endpoint;
    struct link link; /* While it waits for a connection. */
};

static struct connection *connection_of(struct link *link) {
    return CONTAINER_OF(link, struct connection, link);
}

static bool has_usable_connection(struct endpoint *endpoint) {
    LIST_EACH (link, &endpoint->connections)
        if (http2_client_is_usable(&connection_of(link)->client))
            return true;
    return false;
}

/* Failures to connect. */

static void fail_waiting_calls(struct endpoint *endpoint) {
    while (endpoint->waiting.first)
        call_end(&CONTAINER_OF(endpoint->waiting.first, struct endpoint_call, link)->http2.call,
                 endpoint_down_status(endpoint));
}

static void on_connect_failure(struct endpoint *endpoint, const char *cause) {
    int64_t longest_ns = LONGEST_BACKOFF_MS * MILLISECOND;
    int64_t backoff_ns =
        endpoint->backoff_ns ? 2 * endpoint->backoff_ns : FIRST_BACKOFF_MS * MILLISECOND;
    endpoint->backoff_ns = backoff_ns < longest_ns ? backoff_ns : longest_ns;
    /* The clock's low digits are jitter enough to keep gateways from retrying in step. */
    int64_t jitter_ns = loop_now(endpoint->loop) % 1009 * endpoint->backoff_ns / 4 / 1009;
    timer_start(&endpoint->retry, endpoint->loop,
                loop_after(endpoint->loop, endpoint->backoff_ns - jitter_ns));
    if (endpoint->connecting || has_usable_connection(endpoint))
        return;
    standing_note_unreachable(endpoint, cause);
    fail_waiting_calls(endpoint);
}

/* Connections. */

static void dispose_if_unused(struct endpoint *endpoint);
static void place_waiting_calls(struct endpoint *endpoint);
static void connect_to(struct endpoint *endpoint, size_t address_index, size_t addresses_left);

static bool stop_connecting(struct connection *connection) {
    if (!connection->is_connecting)
        return false;
    connection->is_connecting = false;
    timer_stop(&connection->timeout);
    connection->endpoint->connecting--;
    return true;
}

static void on_connection_change(struct http2_client *client) {
    struct connection *connection = CONTAINER_OF(client, struct connection, client);
    struct endpoint *endpoint = connection->endpoint;
    /* One that allows no streams yet is still connecting, and will time out if it stays so. */
    if (connection->is_connecting && http2_client_has_room(client)) {
        stop_connecting(connection);
        endpoint->address_index = connection->address_index;
        endpoint->capacity = http2_client_capacity(client);
        endpoint->backoff_ns = 0;
        timer_stop(&endpoint->retry);
        standing_note_connected(endpoint);
    }
    /* One long stream can keep it open for ever, so it must not count towards MOST_CONNECTIONS. */
    if (client->is_ready && !http2_client_is_usable(client)) {
        link_remove(&connection->link);
        list_append(&endpoint->retired, &connection->link);
    }
    place_waiting_calls(endpoint);
}

static void on_connection_close(struct http2_client *client, const char *cause) {
    struct connection *connection = CONTAINER_OF(client, struct connection, client);
    struct endpoint *endpoint = connection->endpoint;
    link_remove(&connection->link);
    if (client->is_ready && endpoint->upstream && !endpoint->is_closed)
        endpoint->upstream->cluster->disturbed_ns = loop_now(endpoint->loop);
    if (!stop_connecting(connection) || endpoint->is_closed)
        place_waiting_calls(endpoint);
    else if (connection->addresses_left)
        connect_to(endpoint, connection->address_index + 1, connection->addresses_left);
    else
        on_connect_failure(endpoint, cause);
    free(connection);
    dispose_if_unused(endpoint);
}

static void on_connect_timeout(struct timer *timer) {
    http2_client_close(&CONTAINER_OF(timer, struct connection, timeout)->client, ETIMEDOUT);
}

static void await_name(struct endpoint *endpoint, const char *failure) {
    char cause[CAUSE_SIZE];
    bool is_first_wait = !endpoint->is_resolving;
    endpoint->is_resolving = true;
    if (!failure && is_first_wait) {
        timer_start(&endpoint->retry, endpoint->loop,
                    loop_after(endpoint->loop, endpoint->backend->settings.connect_timeout_ns));
        return;
    }
    snprintf(cause, sizeof cause, "its name does not resolve (%s)",
             failure ? failure : "no answer from DNS");
    on_connect_failure(endpoint, cause);
}

/* Tries up to `addresses_left` of a name's addresses in turn, from that index. */
static void connect_to(struct endpoint *endpoint, size_t address_index, size_t addresses_left) {
    static const struct http2_client_ops ops = {on_connection_change, on_connection_close};
    const struct backend *backend = endpoint->backend;
    struct host_answer answer = backend->host
                                    ? host_read(backend->host, address_index)
                                    : (struct host_answer){.count = 1, .address = backend->address};
    if (answer.count == 0) {
        await_name(endpoint, answer.failure);
        return;
    }
    endpoint->is_resolving = false;
    address_index %= answer.count;
    struct address address =
        backend->host ? address_with_port(&answer.address.any, backend->port) : answer.address;

    struct connection *connection = malloc(sizeof *connection);
    if (!connection) {
        on_connect_failure(endpoint, errno_text(ENOMEM));
        return;
    }
    *connection = (struct connection){.endpoint = endpoint,
                                      .is_connecting = true,
                                      .timeout.on_due = on_connect_timeout,
                                      .address_index = address_index,
                                      .addresses_left = size_min(addresses_left, answer.count) - 1};
    list_append(&endpoint->connections, &connection->link);
    endpoint->connecting++;
    timer_start(&connection->timeout, endpoint->loop,
                loop_after(endpoint->loop, endpoint->backend->settings.connect_timeout_ns));
    struct dial dial = {.address = address,
                        .tls = backend->settings.tls,
                        .server_name = backend->settings.server_name};
    http2_client_dial(&connection->client, &ops, endpoint->loop, &dial,
                      backend->settings.header_size);
}

static bool needs_connection(const struct endpoint *endpoint) {
    if (endpoint->is_closed || timer_is_running(&endpoint->retry) ||
        endpoint->connections.length >= MOST_CONNECTIONS)
        return false;
    return endpoint->standing.is_unreachable
               ? endpoint->connecting == 0
               : endpoint->connecting * endpoint->capacity < endpoint->waiting.length;
}

static void place_waiting_calls(struct endpoint *endpoint) {
    for (struct link *link = endpoint->connections.first; link && endpoint->waiting.first;
         link = link->next) {
        struct http2_client *client = &connection_of(link)->client;
        while (endpoint->waiting.first && http2_client_has_room(client)) {
            struct link *first = list_shift(&endpoint->waiting);
            http2_client_open(client, &CONTAINER_OF(first, struct endpoint_call, link)->http2);
        }
    }
    while (needs_connection(endpoint))
        connect_to(endpoint, endpoint->address_index, MOST_ADDRESSES_TRIED);
}

static void on_retry(struct timer *timer) {
    place_waiting_calls(CONTAINER_OF(timer, struct endpoint, retry));
}

/* Starting and ending. */

void endpoint_refresh(struct endpoint *endpoint) {
    standing_read_verdict(endpoint);
    if (endpoint->standing.is_down)
        fail_waiting_calls(endpoint);
    if (!endpoint->is_resolving)
        return;
    struct host_answer answer = host_read(endpoint->backend->host, 0);
    if (answer.count || (answer.failure && !endpoint->standing.is_unreachable)) {
        timer_stop(&endpoint->retry);
        place_waiting_calls(endpoint);
    }
}

void endpoint_close(struct endpoint *endpoint) {
    endpoint->is_closed = true;
    standing_close(endpoint);
    timer_stop(&endpoint->retry);
    fail_waiting_calls(endpoint);
    LIST_EACH (link, &endpoint->connections)
        http2_client_close(&connection_of(link)->client, 0);
    LIST_EACH (link, &endpoint->retired)
        http2_client_close(&connection_of(link)->client, 0);
}

static void dispose_if_unused(struct endpoint *endpoint) {
    if (endpoint->references == 0 && endpoint->call_count == 0)
        loop_defer_flush(endpoint->loop, &endpoint->disposal);
}

/* Last in the turn, so that a status may borrow the endpoint's name until then. */
static void dispose(struct task *task) {
    struct endpoint *endpoint = CONTAINER_OF(task, struct endpoint, disposal);
    CHECK(endpoint->references == 0 && endpoint->call_count == 0);
    endpoint_close(endpoint);
    if (endpoint->connections.first || endpoint->retired.first)
        return; /* The last of them to close brings us back. */
    if (endpoint->upstream)
        upstream_forget(endpoint->upstream, endpoint);
    backend_release(endpoint->backend);
    free(endpoint);
}

void endpoint_release(struct endpoint *endpoint) {
    if (!endpoint)
        return;
    endpoint->references--;
    dispose_if_unused(endpoint);
}

struct endpoint *endpoint_new(struct loop *loop, struct backend *backend,
                              struct upstream *upstream) {
    struct endpoint *endpoint = malloc(sizeof *endpoint);
    if (!endpoint)
        return NULL;
    *endpoint = (struct endpoint){.backend = backend_retain(backend),
                                  .upstream = upstream,
                                  .loop = loop,
                                  .references = 1,
                                  .disposal.run = dispose,
                                  .capacity = UINT32_MAX,
                                  .retry.on_due = on_retry};
    standing_init(endpoint);
    return endpoint;
}

/* Calls. */

static struct endpoint_call *endpoint_call_of(struct call *call) {
    return CONTAINER_OF(call, struct endpoint_call, http2.call);
}

static void endpoint_call_start(struct call *call) {
    struct endpoint *endpoint = endpoint_call_of(call)->endpoint;
    list_append(&endpoint->waiting, &endpoint_call_of(call)->link);
    if (endpoint->standing.is_down)
        fail_waiting_calls(endpoint);
    else
        place_waiting_calls(endpoint);
}

static void endpoint_call_describe(struct call *call, struct string *out) {
    struct endpoint_call *self = endpoint_call_of(call);
    string_printf(out, "%s%s", self->link.list ? "a connection to " : "",
                  self->endpoint->backend->label);
}

/* What a backend says of a call when the trouble is its own, and not the caller's. */
static bool is_fault(const struct status *status) {
    return status->code == RPC_UNAVAILABLE || status->code == RPC_INTERNAL ||
           status->code == RPC_UNKNOWN || status->code == RPC_DATA_LOSS;
}

static void endpoint_call_stop(struct call *call) {
    struct endpoint_call *self = endpoint_call_of(call);
    struct endpoint *endpoint = self->endpoint;
    call->status.endpoint = endpoint->backend->name;
    if (self->http2.has_head && call->status.code != RPC_CANCELLED)
        standing_note_answer(endpoint, is_fault(&call->status));
    link_remove(&self->link);
    http2_call_stop(call);
    endpoint->call_count--;
    dispose_if_unused(endpoint);
}

static void endpoint_call_free(struct call *call) {
    memory_free(endpoint_call_of(call));
}

struct call *endpoint_call_new(struct endpoint *endpoint, const struct request *request,
                               struct caller *caller) {
    static const struct call_ops ops = {.start = endpoint_call_start,
                                        .send = http2_call_send,
                                        .half_close = http2_call_half_close,
                                        .credit = http2_call_credit,
                                        .describe = endpoint_call_describe,
                                        .stop = endpoint_call_stop,
                                        .free = endpoint_call_free};
    struct endpoint_call *self = memory_allocate(sizeof *self);
    if (!self)
        return NULL;
    *self = (struct endpoint_call){
        .http2 = {.request = request,
                  .peer = endpoint->backend->label,
                  .is_grpc_upstream = endpoint->backend->settings.protocol == PROTOCOL_GRPC},
        .endpoint = endpoint};
    call_init(&self->http2.call, &ops, endpoint->loop, caller);
    endpoint->call_count++;
    return &self->http2.call;
}

bool endpoint_call_has_left(const struct call *call) {
    return http2_call_has_left(CONTAINER_OF(call, const struct http2_call, call));
}
