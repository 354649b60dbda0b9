#include "rpc/http2/client.h"

#include "rpc/grpc/metadata.h"
#include "rpc/http2/stream.h"

#include <errno.h>

enum {
    MOST_STREAMS = 4096, /* On one connection, whatever the backend allows. */
    CACHE_LINE_SIZE = 64,
};

static struct http2_call *call_of(struct http2_stream *stream) {
    return CONTAINER_OF(stream, struct http2_call, stream);
}

static struct http2_client *client_of(struct http2_session *session) {
    return CONTAINER_OF(session, struct http2_client, session);
}

/* From the caller to the backend. */

void http2_client_open(struct http2_client *client, struct http2_call *call) {
    const struct request *request = call->request;
    call->request = NULL;
    call->deadline_ns = request->deadline_ns;
    call->is_grpc_request = request->is_grpc;

    char storage[GRPC_TIMEOUT_SIZE];
    struct header timeout = {.name = TEXT("grpc-timeout")};
    if (call->deadline_ns != NEVER) {
        int64_t remaining_ns = call->deadline_ns - loop_now(call->call.loop);
        if (remaining_ns <= 0) {
            call_expire(&call->call);
            return;
        }
        timeout.value = grpc_timeout_format(remaining_ns, storage);
    }
    int32_t id = http2_session_submit_block(&client->session, -1, &request->headers,
                                            timeout.value.data ? &timeout : NULL,
                                            request->is_bodyless, &call->stream);
    if (id < 0) {
        call_fail_to_hold(&call->call);
        return;
    }
    http2_stream_attach(&call->stream, &client->session, id);
    client->open_streams++;
}

void http2_call_send(struct call *call, struct slice data) {
    if (!http2_stream_write(&CONTAINER_OF(call, struct http2_call, call)->stream, data))
        call_fail_to_hold(call);
}

void http2_call_half_close(struct call *call) {
    http2_stream_end(&CONTAINER_OF(call, struct http2_call, call)->stream, (struct headers){0});
}

void http2_call_credit(struct call *call, size_t length) {
    http2_stream_credit(&CONTAINER_OF(call, struct http2_call, call)->stream, length);
}

void http2_call_stop(struct call *call) {
    struct http2_stream *stream = &CONTAINER_OF(call, struct http2_call, call)->stream;
    if (stream->session) {
        /* If the head is still queued, nghttp2 drops it and sends nothing. */
        if (!stream->has_all_input || stream->state != HTTP2_OUTPUT_ENDED)
            http2_stream_reset(stream, NGHTTP2_CANCEL);
        nghttp2_session_set_stream_user_data(stream->session->nghttp2, stream->id, NULL);
    }
    http2_stream_detach(stream);
}

/* From the backend to the caller. */

/* By the time its reply comes, a call has usually left the cache. */
static void on_reply_approach(struct http2_stream *stream) {
    for (size_t offset = 0; offset < sizeof(struct http2_call); offset += CACHE_LINE_SIZE)
        __builtin_prefetch((const char *)call_of(stream) + offset, 1);
}

static bool expects_grpc(const struct http2_call *call) {
    return call->is_grpc_upstream && call->is_grpc_request;
}

static void end(struct http2_call *call, struct status status) {
    /* A backend may cancel at the deadline that it was sent, just before our own timer fires. */
    if (status.code == RPC_CANCELLED && loop_now(call->call.loop) >= call->deadline_ns)
        call_expire(&call->call);
    call_end(&call->call, status);
}

static void on_reply_trailers(struct http2_call *call, struct headers trailers) {
    struct status status = {.trailers = trailers, .is_relayed = true};
    if (!grpc_read_status(&status.trailers, &status) && expects_grpc(call))
        call_fail(&call->call, trailers.count ? RPC_UNKNOWN : RPC_INTERNAL,
                  "%s ended its reply without a grpc-status", call->peer);
    end(call, status);
}

/* Ends the call if this head is a failure that the caller would not understand as it is. */
static void check_head(struct http2_call *call, struct headers *head, unsigned http_status,
                       bool is_last) {
    struct text type = headers_find(head, TEXT("content-type"));
    bool is_grpc_reply = http_status == 200 && (!type.data || grpc_is_content_type(type));
    if (call->is_grpc_request ? is_grpc_reply : !(is_grpc_reply && is_last))
        return;
    struct status status = {.is_relayed = true};
    if (grpc_read_status(head, &status) && status.code != RPC_OK) {
        status.trailers = headers_take(head);
        status_adopt(&status);
        end(call, status);
    } else if (call->is_grpc_request) {
        call_fail(&call->call, grpc_code_from_http(http_status),
                  "%s answered HTTP %u (%.*s), not gRPC", call->peer, http_status,
                  TEXT_ARGS(type.data ? text_clip(type, 100) : TEXT("no content-type")));
    }
}

static bool is_bare_success(const struct headers *trailers) {
    return trailers->count == 1 &&
           text_equals(headers_find(trailers, TEXT("grpc-status")), TEXT("0"));
}

static void on_reply_block(struct http2_session *session, struct http2_stream *stream,
                           struct http2_block *block) {
    if (!stream)
        return;
    struct http2_call *call = call_of(stream);
    if (block->is_too_large) {
        call_fail(&call->call, RPC_RESOURCE_EXHAUSTED,
                  "%s sent %s of over %zu bytes (limits.header_size)", call->peer,
                  call->has_head ? "trailers" : "headers", session->header_size);
        return;
    }
    if (call->has_head && expects_grpc(call) && is_bare_success(&block->fields)) {
        call_end(&call->call, (struct status){0}); /* Which says the same, and owns no memory. */
        return;
    }
    if (!call->has_head) {
        uint64_t http_status = 0;
        text_to_number(headers_find(&block->fields, TEXT(":status")), 999, &http_status);
        if (http_status < 200)
            return;
        call->has_head = true;
        if (call->is_grpc_upstream)
            check_head(call, &block->fields, (unsigned)http_status, block->is_last);
    }
    if (block->is_last)
        on_reply_trailers(call, headers_take(&block->fields));
    else
        call_deliver_head(&call->call, &block->fields);
}

static void on_reply_data(struct http2_stream *stream, struct slice data) {
    call_deliver_data(&call_of(stream)->call, data);
}

static void on_reply_end(struct http2_stream *stream) {
    on_reply_trailers(call_of(stream), (struct headers){0});
}

static void on_request_sent(struct http2_stream *stream, size_t length) {
    call_deliver_credit(&call_of(stream)->call, length);
}

static enum rpc_code code_from_reset(uint32_t error) {
    switch (error) {
    case NGHTTP2_REFUSED_STREAM:
        return RPC_UNAVAILABLE;
    case NGHTTP2_CANCEL:
        return RPC_CANCELLED;
    case NGHTTP2_ENHANCE_YOUR_CALM:
        return RPC_RESOURCE_EXHAUSTED;
    case NGHTTP2_INADEQUATE_SECURITY:
        return RPC_PERMISSION_DENIED;
    default:
        return RPC_INTERNAL;
    }
}

static void on_reset(struct http2_client *client, struct http2_call *call, uint32_t error) {
    struct status status = status_new(code_from_reset(error), "%s: the stream was reset with %s",
                                      call->peer, nghttp2_http2_strerror(error));
    /* Crossing the GOAWAY of a backend that did take other calls is nobody's fault. */
    if (error == NGHTTP2_REFUSED_STREAM && !call->has_head)
        status.replay = client->last_accepted_id ? REPLAY_UNSENT : REPLAY_REFUSED;
    end(call, status);
}

/* A call that ended has detached its stream, so one that is still attached was cut off. */
static void on_stream_close(struct http2_session *session, struct http2_stream *stream,
                            uint32_t error) {
    struct http2_client *client = client_of(session);
    client->open_streams--;
    if (stream)
        on_reset(client, call_of(stream), error);
    client->ops->on_change(client);
}

static const char *cause_of_closing(const struct http2_client *client) {
    if (client->session.fault)
        return client->is_ready ? "it broke the HTTP/2 protocol" : "it does not speak HTTP/2";
    const char *failure = socket_failure(&client->socket);
    if (failure)
        return failure;
    return client->is_ready ? "it closed the connection"
                            : "it closed the connection without speaking HTTP/2";
}

static void on_stream_lost(struct http2_session *session, struct http2_stream *stream) {
    struct http2_call *call = call_of(stream);
    struct status status = status_new(RPC_UNAVAILABLE, "%s was lost: %s", call->peer,
                                      cause_of_closing(client_of(session)));
    status.replay = http2_call_has_left(call) ? REPLAY_UNSAFE : REPLAY_UNSENT;
    call_end(&call->call, status);
}

/* The connection. */

static void on_control(struct http2_session *session, const nghttp2_frame *frame) {
    struct http2_client *client = client_of(session);
    if (frame->hd.type == NGHTTP2_GOAWAY)
        client->last_accepted_id = frame->goaway.last_stream_id;
    else if (frame->hd.type == NGHTTP2_SETTINGS && !(frame->hd.flags & NGHTTP2_FLAG_ACK))
        client->is_ready = true;
    else
        return;
    client->ops->on_change(client);
}

static void on_read(struct socket *socket, struct slice *data) {
    http2_session_receive(&CONTAINER_OF(socket, struct http2_client, socket)->session, data);
}

static void on_flush(struct socket *socket) {
    struct http2_client *client = CONTAINER_OF(socket, struct http2_client, socket);
    /* Stream ids have run out, and the last stream is over. */
    if (client->open_streams == 0 &&
        nghttp2_session_get_next_stream_id(client->session.nghttp2) > INT32_MAX)
        http2_session_fail(&client->session, NGHTTP2_NO_ERROR);
    http2_session_produce(&client->session);
}

static void on_close(struct socket *socket) {
    struct http2_client *client = CONTAINER_OF(socket, struct http2_client, socket);
    http2_session_fini(&client->session);
    client->ops->on_close(client, cause_of_closing(client));
}

void http2_client_dial(struct http2_client *client, const struct http2_client_ops *ops,
                       struct loop *loop, const struct dial *dial, size_t header_size) {
    static const struct socket_ops socket_ops = {on_read, on_flush, on_close, NULL};
    static const struct http2_role role = {.on_block = on_reply_block,
                                           .on_data = on_reply_data,
                                           .on_approach = on_reply_approach,
                                           .on_input_end = on_reply_end,
                                           .on_sent = on_request_sent,
                                           .on_close = on_stream_close,
                                           .on_lost = on_stream_lost,
                                           .on_control = on_control};
    *client = (struct http2_client){.ops = ops};
    socket_connect(&client->socket, &socket_ops, loop, dial);
    if (!http2_session_init(&client->session, &role, &client->socket, header_size, 0))
        socket_close(&client->socket, ENOMEM);
}

void http2_client_close(struct http2_client *client, int error) {
    socket_close(&client->socket, error);
}

bool http2_client_is_usable(struct http2_client *client) {
    return client->is_ready && client->socket.state == SOCKET_OPEN && !client->socket.error &&
           nghttp2_session_check_request_allowed(client->session.nghttp2);
}

uint32_t http2_client_capacity(struct http2_client *client) {
    uint32_t allowed = nghttp2_session_get_remote_settings(client->session.nghttp2,
                                                           NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
    return allowed < MOST_STREAMS ? allowed : MOST_STREAMS;
}

bool http2_client_has_room(struct http2_client *client) {
    return http2_client_is_usable(client) && client->open_streams < http2_client_capacity(client);
}
