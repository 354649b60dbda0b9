#include "gateway/server/connection.h"

#include "gateway/stats/handshakes.h"
#include "rpc/transport/http1/server.h"
#include "rpc/transport/http2/server.h"

#include <errno.h>
#include <stdlib.h>

enum {
    TLS_HANDSHAKE_RECORD = 0x16,
    DRAIN_GRACE_MS = 500,
    AGE_JITTER_PERCENT = 10, /* Keeps clients that connected together from reconnecting together. */
    IDLE_RECHECK_S = 60,     /* Used when there is no idle timeout, since a reload may add one. */
};

static struct connection *connection_of(struct socket *socket) {
    return CONTAINER_OF(socket, struct connection, socket);
}

static struct call *refuse_plaintext(struct service *service, struct request *request,
                                     struct caller *caller) {
    struct connection *connection = CONTAINER_OF(service, struct connection, tls_required);
    struct status status =
        status_new(RPC_UNAVAILABLE, "this port speaks TLS, and the request came in clear text");
    status.http_status = 400;
    return call_new_ended(connection->socket.loop, caller, status);
}

/* True if the first line cannot be an HTTP/1 request. Such a client is answered in HTTP/2, as if it
 * had sent an invalid preface (RFC 9113 §3.4). */
static bool is_not_http1(struct slice data) {
    struct text rest = {(const char *)data.data, data.length};
    struct text line = text_split(&rest, '\n');
    return rest.data && line.length > 1 && !memchr(line.data, '/', line.length);
}

/* Calls never restart the timer. It fires at the earliest time that the timeout could expire. */
static void check_idle_timeout(struct timer *timer) {
    struct connection *connection = CONTAINER_OF(timer, struct connection, timeout);
    const struct client_usage *usage = &connection->frontend->usage;
    struct loop *loop = connection->socket.loop;
    int64_t timeout_ns = connection->service->idle_timeout_ns;
    if (!timeout_ns || usage->calls.first)
        timer_start_in(timer, loop, timeout_ns ? timeout_ns : IDLE_RECHECK_S * SECOND);
    else if (usage->idle_since_ns + timeout_ns > loop_recent(loop))
        timer_start(timer, loop, usage->idle_since_ns + timeout_ns);
    else
        connection_drain(connection);
}

/* Starts the frontend, or consumes `input` and waits if it is an incomplete HTTP/2 preface. */
static void choose_protocol(struct connection *connection, struct slice *input) {
    struct slice data = *input;
    struct socket *socket = &connection->socket;
    struct slice seen = slice_of((struct text){HTTP2_PREFACE, connection->preface_length});
    size_t missing = sizeof HTTP2_PREFACE - 1 - seen.length;
    bool is_http2 = memcmp(data.data, seen.data + seen.length, size_min(data.length, missing)) == 0;
    if (is_http2 && data.length < missing) {
        connection->preface_length += slice_take(input, data.length).length;
        return;
    }
    is_http2 |= (socket->tls && tls_session_is_http2(socket->tls)) || is_not_http1(data);

    bool lacks_tls = connection->tls && !socket->tls;
    struct service *service = lacks_tls ? &connection->tls_required : connection->service;
    struct frontend *frontend = (is_http2 ? http2_server_new : http1_server_new)(socket, service);
    if (!frontend) {
        socket_close(socket, ENOMEM);
        return;
    }
    connection->frontend = frontend;
    if (connection->proxies)
        downstream_info_trust(&frontend->downstream, connection->proxies, connection->proxy_header);
    connection->timeout.on_due = check_idle_timeout;
    check_idle_timeout(&connection->timeout);
    while (seen.length)
        frontend->ops->receive(frontend, &seen);
    frontend->ops->receive(frontend, input); /* First, or a drain would see an idle connection. */
    if (connection->is_draining)
        frontend->ops->drain(frontend);
}

static void read_proxy_header(struct connection *connection, struct slice *data) {
    struct address peer = socket_peer(&connection->socket);
    const char *error = trusted_proxies_allow_header(connection->proxies, &peer)
                            ? proxy_header_read(connection->proxy_header, data)
                            : "it is not in trusted_proxies";
    if (!error)
        return;
    handshakes_log_proxy_failure(&connection->socket, error);
    socket_close(&connection->socket, EPROTO);
}

static void on_read(struct socket *socket, struct slice *data) {
    struct connection *connection = connection_of(socket);
    if (connection->frontend)
        connection->frontend->ops->receive(connection->frontend, data);
    else if (connection->proxy_header && !connection->proxy_header->is_complete)
        read_proxy_header(connection, data);
    else if (connection->tls && !socket->tls && data->data[0] == TLS_HANDSHAKE_RECORD)
        socket_accept_tls(socket, connection->tls, slice_take(data, data->length));
    else
        choose_protocol(connection, data);
}

static void on_flush(struct socket *socket) {
    struct frontend *frontend = connection_of(socket)->frontend;
    if (frontend)
        frontend->ops->produce(frontend);
}

static void on_socket_close(struct socket *socket) {
    struct connection *connection = connection_of(socket);
    timer_stop(&connection->timeout);
    timer_stop(&connection->max_age);
    if (connection->frontend)
        connection->frontend->ops->free(connection->frontend);
    tls_context_release(connection->tls);
    free(connection->proxy_header);
    connection->on_close(connection);
}

static void on_handshake_timeout(struct timer *timer) {
    socket_close(&CONTAINER_OF(timer, struct connection, timeout)->socket, ETIMEDOUT);
}

static void on_max_age(struct timer *timer) {
    connection_drain(CONTAINER_OF(timer, struct connection, max_age));
}

static int64_t with_jitter(int64_t age_ns, struct loop *loop) {
    enum { STEPS = 1009 }; /* The clock's low digits are random enough. */
    int64_t jitter_ns = age_ns / 100 * AGE_JITTER_PERCENT;
    return age_ns - jitter_ns + loop_now(loop) % STEPS * (2 * jitter_ns / STEPS);
}

void connection_init(struct connection *connection, struct loop *loop, int fd,
                     struct tls_context *tls, struct service *service,
                     void (*on_close)(struct connection *connection)) {
    static const struct socket_ops ops = {on_read, on_flush, on_socket_close, NULL};
    *connection = (struct connection){.opened_ns = loop_recent(loop),
                                      .on_close = on_close,
                                      .service = service,
                                      .tls = tls_context_retain(tls),
                                      .timeout.on_due = on_handshake_timeout,
                                      .max_age.on_due = on_max_age,
                                      .tls_required = *service};
    connection->tls_required.open = refuse_plaintext;
    socket_init(&connection->socket, &ops, loop, fd);
    timer_start_in(&connection->timeout, loop, service->handshake_timeout_ns);
    if (service->connection_age_ns)
        timer_start_in(&connection->max_age, loop, with_jitter(service->connection_age_ns, loop));
}

void connection_trust(struct connection *connection, const struct trusted_proxies *proxies) {
    if (trusted_proxies_equal(proxies, &(struct trusted_proxies){0}))
        return;
    connection->proxies = proxies;
    if (proxies->needs_proxy_protocol &&
        !(connection->proxy_header = calloc(1, sizeof *connection->proxy_header)))
        socket_close(&connection->socket, ENOMEM);
}

void connection_drain(struct connection *connection) {
    struct loop *loop = connection->socket.loop;
    if (connection->is_draining)
        return;
    connection->is_draining = true;
    if (connection->frontend)
        connection->frontend->ops->drain(connection->frontend);
    else /* The client's first request may be in transit. */
        timer_start_in(&connection->timeout, loop, DRAIN_GRACE_MS * MILLISECOND);
}

void connection_abandon(struct connection *connection) {
    if (connection->frontend && connection->frontend->ops->before_close)
        connection->frontend->ops->before_close(connection->frontend);
    socket_abandon(&connection->socket);
}
