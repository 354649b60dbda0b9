#include "rpc/transport/frontend.h"

#include "rpc/call/authority.h"
#include "rpc/call/metadata.h"
#include "rpc/transport/proxy_headers.h"

enum { MISDIRECTED_REQUEST = 421 };

/* Returns a 421 status (RFC 9110 §7.4) if `host` requires a client certificate that this
 * connection's handshake did not check. */
static struct status check_host(const struct downstream_info *downstream, struct text host) {
    if (!downstream->socket->tls || !tls_session_has_mixed_trust(downstream->socket->tls))
        return (struct status){0};
    struct authority authority;
    const char *error = authority_parse(host, &authority);
    if (error)
        return request_refuse_host(host, error);
    char storage[INET6_ADDRSTRLEN];
    struct text name = authority_host(&authority, storage);
    if (tls_session_allows_host(downstream->socket->tls, name.data, name.length))
        return (struct status){0};
    name = text_clip(name, 200);
    struct status status = status_new(
        RPC_PERMISSION_DENIED,
        "%.*s checks its clients' certificates, and this connection was made for another name",
        TEXT_ARGS(name));
    status.http_status = MISDIRECTED_REQUEST;
    return status;
}

bool frontend_init(struct frontend *frontend, const struct frontend_ops *ops, struct socket *socket,
                   struct service *service) {
    *frontend = (struct frontend){.ops = ops, .service = service};
    bool has_info = downstream_info_init(&frontend->downstream, socket);
    bool has_account = client_usage_init(&frontend->usage, socket->loop);
    socket_set_account(socket, frontend->usage.account);
    return has_info && has_account;
}

void frontend_fini(struct frontend *frontend) {
    socket_set_account(frontend->downstream.socket, NULL);
    client_usage_fini(&frontend->usage);
    downstream_info_fini(&frontend->downstream);
}

void exchange_open(struct exchange *exchange, struct frontend *frontend, struct headers head,
                   bool is_bodyless, struct status refusal,
                   void (*evict)(struct call_usage *usage, struct status status)) {
    const struct downstream_info *downstream = &frontend->downstream;
    struct service *service = frontend->service;
    struct request *request = &exchange->request;
    struct loop *loop = downstream->socket->loop;
    exchange->is_over_budget = !usage_init(&exchange->usage, &frontend->usage, evict);
    exchange->trailers = (struct headers){0};
    exchange->is_grpc_reply = false;
    exchange->reply_framing = (struct grpc_framing){0};
    exchange->partial = (struct buffer){.account = exchange->usage.account};
    downstream_info_set_forwarded(downstream, &head);
    struct status error = request_init(request, head, loop, is_bodyless, &exchange->usage);
    usage_note_request_head(&exchange->usage, request);
    request->codec = codec_find(request);
    request->downstream = downstream;
    request->trailers = &exchange->trailers;
    if (error.code == RPC_OK)
        error = check_host(downstream, request->host);
    request->observer = service->observer;
    if (refusal.code == RPC_OK)
        refusal = status_take(&error);
    status_fini(&error);
    /* Headers that ran out of memory may look invalid only because fields are missing. */
    if (request->headers.is_broken || exchange->is_over_budget) {
        status_fini(&refusal);
        refusal = status_no_memory();
    }
    if (!request->charge) /* A refused request also uses memory until its reply is sent. */
        usage_add_overhead(&exchange->usage, request->headers.capacity);
    exchange->call = refusal.code == RPC_OK ? service->open(service, request, &exchange->caller)
                                            : call_new_ended(loop, &exchange->caller, refusal);
    if (exchange->call)
        call_start(exchange->call);
    else
        exchange_close(exchange, &(struct status){.code = RPC_RESOURCE_EXHAUSTED});
}

bool exchange_send(struct exchange *exchange, struct slice data) {
    if (!exchange->call || call_has_ended(exchange->call))
        return false;
    usage_note_request_data(&exchange->usage, data);
    exchange->request.stats->request_bytes += data.length;
    call_send(exchange->call, data);
    return true;
}

/* Routing, framing and auth used only the head, so trailers cannot set them (RFC 9110 §6.5.1). */
void exchange_set_trailers(struct exchange *exchange, struct headers trailers) {
    static const char *const head_only[] = {"authorization", "content-length", "fangate-hops",
                                            "host", "te"};
    for (size_t i = 0; i < LENGTH(head_only); i++)
        headers_remove(&trailers, text_of(head_only[i]));
    proxy_headers_remove(&trailers);
    usage_add_overhead(&exchange->usage, trailers.capacity);
    exchange->trailers = trailers;
    if (exchange->call)
        request_withhold_trailers(&exchange->request);
    if (trailers.is_broken && exchange->call)
        call_fail_no_memory(exchange->call);
}

void exchange_half_close(struct exchange *exchange) {
    usage_note_request_end(&exchange->usage);
    if (exchange->call)
        call_half_close(exchange->call);
}

void exchange_note_head(struct exchange *exchange, const struct headers *head) {
    bool is_plain = head == &grpc_plain_head;
    if (is_plain)
        exchange->request.stats->http_status = 200;
    else
        request_stats_note_head(exchange->request.stats, head);
    usage_note_reply_start(&exchange->usage, false);
    exchange->is_grpc_reply =
        exchange->request.is_grpc &&
        (is_plain || grpc_is_content_type(headers_find(head, TEXT("content-type"))));
}

bool exchange_relay(struct exchange *exchange, struct slice data, struct buffer *out) {
    size_t partial =
        exchange->is_grpc_reply
            ? grpc_framing_measure_partial(&exchange->reply_framing, exchange->partial.length, data)
            : 0;
    struct slice ready = slice_take(&data, data.length - partial);
    if (ready.length) {
        size_t length = exchange->partial.length + ready.length;
        exchange->request.stats->reply_bytes += length;
        usage_note_reply_start(&exchange->usage, true);
        usage_note_reply_data(&exchange->usage, length);
        buffer_splice(out, &exchange->partial);
    }
    return buffer_add(out, ready) && buffer_add(&exchange->partial, data);
}

void exchange_fini(struct exchange *exchange) {
    request_fini(&exchange->request);
    headers_fini(&exchange->trailers);
    usage_fini(&exchange->usage);
}

void exchange_close(struct exchange *exchange, struct status *status) {
    const struct request *request = &exchange->request;
    exchange->call = NULL;
    if (exchange->partial.length && status->code == RPC_OK)
        status_replace(status, status_new(RPC_INTERNAL, GRPC_REPLY_CUT_SHORT));
    buffer_clear(&exchange->partial);
    struct request_stats *stats = request->stats;
    if (!stats->http_status && status->is_relayed)
        request_stats_note_head(stats, &status->trailers);
    else if (!stats->http_status && !request->is_grpc)
        stats->http_status = codec_http_status(request->codec, status);
    if (request->observer)
        request->observer->on_done(request->observer, request, status);
}

struct status frontend_head_too_large(size_t header_size) {
    struct status status =
        status_new(RPC_RESOURCE_EXHAUSTED,
                   "the request's headers exceed %zu bytes (limits.header_size)", header_size);
    status.http_status = 431;
    return status;
}
