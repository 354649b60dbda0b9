#include "rpc/upstream/endpoint.h"

#include "rpc/base/log.h"
#include "rpc/base/memory.h"
#include "rpc/http1/client.h"
#include "rpc/http2/client.h"
#include "rpc/upstream/standing.h"
#include "rpc/upstream/upstream.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_ADDRESSES_TRIED = 16, FIRST_BACKOFF_MS = 50, LONGEST_BACKOFF_MS = 1500 };

struct connection {
    union {
        struct client_connection client;
        struct http2_client http2;
        struct http1_client http1;
    };
    struct endpoint *endpoint;
    struct link link;
    bool is_connecting;
    struct timer timeout;
    size_t address_index, addresses_left;
};

struct endpoint_call {
    union {
        struct client_call base;
        struct http2_call http2;
        struct http1_call http1;
    };
    struct endpoint *endpoint;
    struct link link; /* While it waits for a connection. */
};

static struct connection *connection_of(struct link *link) {
    return CONTAINER_OF(link, struct connection, link);
}

static void move_to_front(struct connection *connection, struct list *list) {
    link_remove(&connection->link);
    list_insert_after(list, NULL, &connection->link);
}

static bool has_usable_connection(struct endpoint *endpoint) {
    LIST_EACH (link, &endpoint->connections)
        if (endpoint->transport->is_usable(&connection_of(link)->client))
            return true;
    return false;
}

/* Failures to connect. */

static void fail_waiting_calls(struct endpoint *endpoint) {
    while (endpoint->waiting.first)
        call_end(&CONTAINER_OF(endpoint->waiting.first, struct endpoint_call, link)->base.call,
                 endpoint_down_status(endpoint));
}

/* Calls go on waiting for a busy connection, unless the backend `has_stopped_listening`. */
static void on_connect_failure(struct endpoint *endpoint, const char *cause,
                               bool has_stopped_listening) {
    int64_t longest_ns = LONGEST_BACKOFF_MS * MILLISECOND;
    int64_t backoff_ns =
        endpoint->backoff_ns ? 2 * endpoint->backoff_ns : FIRST_BACKOFF_MS * MILLISECOND;
    endpoint->backoff_ns = backoff_ns < longest_ns ? backoff_ns : longest_ns;
    /* The clock's low digits are jitter enough to keep gateways from retrying in step. */
    int64_t jitter_ns = loop_now(endpoint->loop) % 1009 * endpoint->backoff_ns / 4 / 1009;
    timer_start_in(&endpoint->retry, endpoint->loop, endpoint->backoff_ns - jitter_ns);
    if (endpoint->connecting || has_usable_connection(endpoint) ||
        (endpoint->busy.first && !has_stopped_listening))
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

/* The latest is used first, so that those which only a peak needed go idle and close. */
static void return_to_pool(struct connection *connection) {
    struct endpoint *endpoint = connection->endpoint;
    move_to_front(connection, &endpoint->connections);
    if (endpoint->connections.length - endpoint->connecting <= endpoint->transport->most_idle)
        return;
    move_to_front(connection, &endpoint->retired);
    client_close(&connection->client, 0);
}

static void on_connection_change(struct client_connection *client) {
    struct connection *connection = CONTAINER_OF(client, struct connection, client);
    struct endpoint *endpoint = connection->endpoint;
    /* One that allows no streams yet is still connecting, and will time out if it stays so. */
    if (connection->is_connecting && endpoint->transport->has_room(client)) {
        stop_connecting(connection);
        endpoint->address_index = connection->address_index;
        endpoint->capacity = endpoint->transport->capacity(client);
        endpoint->backoff_ns = 0;
        timer_stop(&endpoint->retry);
        standing_note_connected(endpoint);
    }
    /* One long stream can keep it open for ever, so it must not count towards the limit. */
    if (client->is_ready && !endpoint->transport->is_usable(client)) {
        move_to_front(connection, &endpoint->retired);
    } else if (endpoint->transport->most_idle) {
        return_to_pool(connection);
    }
    place_waiting_calls(endpoint);
}

static void on_connection_close(struct client_connection *client, const char *cause) {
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
        on_connect_failure(endpoint, cause,
                           client->socket.error == ECONNREFUSED || client->socket.error == ENOENT);
    free(connection);
    dispose_if_unused(endpoint);
}

static void on_connect_timeout(struct timer *timer) {
    client_close(&CONTAINER_OF(timer, struct connection, timeout)->client, ETIMEDOUT);
}

static void await_name(struct endpoint *endpoint, const char *failure) {
    char cause[CAUSE_SIZE];
    bool is_first_wait = !endpoint->is_resolving;
    endpoint->is_resolving = true;
    if (!failure && is_first_wait) {
        timer_start_in(&endpoint->retry, endpoint->loop,
                       endpoint->backend->settings.connect_timeout_ns);
        return;
    }
    snprintf(cause, sizeof cause, "its name does not resolve (%s)",
             failure ? failure : "no answer from DNS");
    on_connect_failure(endpoint, cause, false);
}

/* Tries up to `addresses_left` of a name's addresses in turn, from that index. */
static void connect_to(struct endpoint *endpoint, size_t address_index, size_t addresses_left) {
    static const struct client_ops ops = {on_connection_change, on_connection_close};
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
        on_connect_failure(endpoint, errno_text(ENOMEM), false);
        return;
    }
    *connection = (struct connection){.endpoint = endpoint,
                                      .is_connecting = true,
                                      .timeout.on_due = on_connect_timeout,
                                      .address_index = address_index,
                                      .addresses_left = size_min(addresses_left, answer.count) - 1};
    list_append(&endpoint->connections, &connection->link);
    endpoint->connecting++;
    timer_start_in(&connection->timeout, endpoint->loop,
                   endpoint->backend->settings.connect_timeout_ns);
    struct dial dial = {.address = address,
                        .tls = backend->settings.tls,
                        .server_name = backend->settings.server_name};
    endpoint->transport->dial(&connection->client, &ops, endpoint->loop, &dial,
                              &backend->settings.client);
}

static bool needs_connection(const struct endpoint *endpoint) {
    if (endpoint->is_closed || timer_is_running(&endpoint->retry) ||
        endpoint->connections.length + endpoint->busy.length >=
            endpoint->transport->most_connections)
        return false;
    return endpoint->standing.is_unreachable
               ? endpoint->connecting == 0
               : endpoint->connecting * endpoint->capacity < endpoint->waiting.length;
}

static void place_waiting_calls(struct endpoint *endpoint) {
    LIST_EACH (link, &endpoint->connections) {
        if (!endpoint->waiting.first)
            break;
        struct client_connection *client = &connection_of(link)->client;
        while (endpoint->waiting.first && endpoint->transport->has_room(client)) {
            struct link *first = list_shift(&endpoint->waiting);
            endpoint->transport->open(client,
                                      &CONTAINER_OF(first, struct endpoint_call, link)->base);
        }
        if (endpoint->transport->most_idle && client->is_ready &&
            !endpoint->transport->has_room(client))
            move_to_front(connection_of(link), &endpoint->busy);
    }
    while (needs_connection(endpoint))
        connect_to(endpoint, endpoint->address_index, MOST_ADDRESSES_TRIED);
}

static void on_retry(struct timer *timer) {
    place_waiting_calls(CONTAINER_OF(timer, struct endpoint, retry));
}

/* Starting and ending. */

void endpoint_refresh(struct endpoint *endpoint) {
    bool was_down = endpoint->standing.is_down;
    standing_read_verdict(endpoint);
    if (endpoint->standing.is_down)
        fail_waiting_calls(endpoint);
    if (endpoint->standing.is_down && !was_down && endpoint->upstream)
        upstream_tell_watches(endpoint->upstream, endpoint);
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
        client_close(&connection_of(link)->client, 0);
    LIST_EACH (link, &endpoint->busy)
        client_close(&connection_of(link)->client, 0);
    LIST_EACH (link, &endpoint->retired)
        client_close(&connection_of(link)->client, 0);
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
    if (endpoint->connections.first || endpoint->busy.first || endpoint->retired.first)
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
    bool is_http1 = backend->settings.protocol == PROTOCOL_HTTP1;
    *endpoint = (struct endpoint){.backend = backend_retain(backend),
                                  .transport = is_http1 ? &http1_transport : &http2_transport,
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
    return CONTAINER_OF(call, struct endpoint_call, base.call);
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

static void note_outcome(struct endpoint_call *self) {
    const struct status *status = &self->base.call.status;
    unsigned http_status = self->base.http_status;
    bool was_dropped = !http_status && status->replay != REPLAY_UNSENT && is_fault(status);
    if (http_status >= 500 || was_dropped) /* The former even if a retry has cancelled it. */
        standing_note_answer(self->endpoint, true);
    else if (http_status && status->code != RPC_CANCELLED)
        standing_note_answer(self->endpoint, is_fault(status));
}

static void endpoint_call_stop(struct call *call) {
    struct endpoint_call *self = endpoint_call_of(call);
    struct endpoint *endpoint = self->endpoint;
    call->status.endpoint = endpoint->backend->name;
    note_outcome(self);
    link_remove(&self->link);
    endpoint->transport->stop(&self->base);
    endpoint->call_count--;
    dispose_if_unused(endpoint);
}

static void endpoint_call_free(struct call *call) {
    memory_free(endpoint_call_of(call));
}

/* Bytes go straight to the protocol, with no second indirect call. */
#define CALL_OPS(protocol)                                                                         \
    {                                                                                              \
        .start = endpoint_call_start, .send = protocol##_call_send,                                \
        .half_close = protocol##_call_half_close, .credit = protocol##_call_credit,                \
        .describe = endpoint_call_describe, .stop = endpoint_call_stop, .free = endpoint_call_free \
    }

struct call *endpoint_call_new(struct endpoint *endpoint, const struct request *request,
                               struct caller *caller) {
    static const struct call_ops http2_ops = CALL_OPS(http2), http1_ops = CALL_OPS(http1);
    enum protocol protocol = endpoint->backend->settings.protocol;
    struct endpoint_call *self = memory_allocate(sizeof *self);
    if (!self)
        return NULL;
    memset(self, 0, sizeof *self); /* An initialiser would zero only the union's first member. */
    self->base.request = request;
    self->base.peer = endpoint->backend->label;
    self->base.enforces_grpc = protocol != PROTOCOL_HTTP2;
    self->endpoint = endpoint;
    (protocol == PROTOCOL_HTTP1 ? &self->http1.output : &self->http2.stream.output)->account =
        request->account;
    call_init(&self->base.call, protocol == PROTOCOL_HTTP1 ? &http1_ops : &http2_ops,
              endpoint->loop, caller);
    endpoint->call_count++;
    return &self->base.call;
}

bool endpoint_call_has_left(const struct call *call) {
    const struct endpoint_call *self = CONTAINER_OF(call, const struct endpoint_call, base.call);
    return !call_has_ended(call) && self->endpoint->transport->has_left(&self->base);
}
