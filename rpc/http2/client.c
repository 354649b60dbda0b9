#include "rpc/http2/client.h"

#include "rpc/base/log.h"
#include "rpc/grpc/metadata.h"
#include "rpc/http2/stream.h"

#include <errno.h>

enum { MOST_STREAMS = 4096 }; /* On one connection, whatever the backend allows. */

static struct client_call *call_of(struct http2_stream *stream) {
    return &CONTAINER_OF(stream, struct http2_call, stream)->base;
}

static struct http2_stream *stream_of(struct call *call) {
    return &CONTAINER_OF(call, struct http2_call, base.call)->stream;
}

static struct http2_client *client_of(struct http2_session *session) {
    return CONTAINER_OF(session, struct http2_client, session);
}

static struct http2_client *client_of_base(struct client_connection *client) {
    return CONTAINER_OF(client, struct http2_client, base);
}

static struct http2_client *client_of_socket(struct socket *socket) {
    return CONTAINER_OF(socket, struct http2_client, base.socket);
}

/* From the caller to the backend. */

static void open_call(struct client_connection *base, struct client_call *call) {
    struct http2_client *client = client_of_base(base);
    struct http2_stream *stream = stream_of(&call->call);
    char storage[GRPC_TIMEOUT_SIZE];
    struct header timeout = {.name = TEXT("grpc-timeout")};
    const struct request *request = client_call_begin(call, &timeout.value, storage);
    if (!request)
        return;
    int32_t id = http2_session_submit_block(&client->session, -1, &request->headers,
                                            timeout.value.data ? &timeout : NULL,
                                            request->is_bodyless, stream);
    if (id < 0) {
        call_fail_to_hold(&call->call);
        return;
    }
    stream->input = (struct http2_message){
        .is_reply = true, .is_to_head = text_equals(request->method, TEXT("HEAD"))};
    http2_stream_attach(stream, &client->session, id);
    client->open_streams++;
    keepalive_note_call(&client->keepalive);
}

void http2_call_send(struct call *call, struct slice data) {
    if (!http2_stream_write(stream_of(call), data))
        call_fail_to_hold(call);
}

void http2_call_half_close(struct call *call) {
    http2_stream_end(stream_of(call), (struct headers){0});
}

void http2_call_credit(struct call *call, size_t length) {
    http2_stream_credit(stream_of(call), length);
}

static void stop_call(struct client_call *call) {
    struct http2_stream *stream = stream_of(&call->call);
    if (stream->session) {
        /* If the head is still queued, nghttp2 drops it and sends nothing. */
        if (!stream->has_all_input || stream->state != HTTP2_OUTPUT_ENDED)
            http2_stream_reset(stream, NGHTTP2_CANCEL);
        nghttp2_session_set_stream_user_data(stream->session->nghttp2, stream->id, NULL);
    }
    http2_stream_detach(stream);
}

static bool has_left(const struct client_call *call) {
    return CONTAINER_OF(call, const struct http2_call, base)->stream.state != HTTP2_OUTPUT_HEAD;
}

/* From the backend to the caller. */

/* By the time its reply comes, a call has usually left the cache. */
static void on_reply_approach(struct http2_stream *stream) {
    prefetch(call_of(stream), sizeof(struct http2_call));
    call_prefetch_caller(&call_of(stream)->call);
}

static void on_reply_block(struct http2_session *session, struct http2_stream *stream,
                           struct http2_block *block) {
    keepalive_note_reply(&client_of(session)->keepalive);
    if (block->is_too_large)
        client_call_fail_too_large(call_of(stream), session->header_size);
    else if (block->fields.is_broken)
        call_fail_to_hold(&call_of(stream)->call);
    else if (stream->input.has_plain_head && !block->is_last)
        client_call_take_plain_head(call_of(stream));
    else
        client_call_take_block(call_of(stream), &block->fields, block->is_last);
}

static void on_reply_data(struct http2_stream *stream, struct slice data) {
    keepalive_note_reply(&client_of(stream->session)->keepalive);
    call_deliver_data(&call_of(stream)->call, data);
}

static void on_reply_end(struct http2_stream *stream) {
    client_call_take_block(call_of(stream), &(struct headers){0}, true);
}

static void on_malformed_reply(struct http2_stream *stream, const char *fault) {
    call_fail(&call_of(stream)->call, RPC_INTERNAL, "%s sent a malformed reply: %s",
              call_of(stream)->peer, fault);
}

/* nghttp2 sends all the heads that it has, and then their data. After a wide fan-out, all of that
 * has left the cache. */
static void on_request_head_sent(struct http2_stream *stream) {
    call_prefetch_caller(&call_of(stream)->call);
    buffer_prefetch(&stream->output);
    if (stream->link.next)
        prefetch(CONTAINER_OF(stream->link.next, struct http2_call, stream.link),
                 sizeof(struct http2_call));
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

static void on_reset(struct http2_client *client, struct client_call *call, uint32_t error) {
    struct status status = status_new(code_from_reset(error), "%s: the stream was reset with %s",
                                      call->peer, nghttp2_http2_strerror(error));
    /* Crossing the GOAWAY of a backend that did take other calls is nobody's fault. */
    if (error == NGHTTP2_REFUSED_STREAM && !call->http_status)
        status.replay = client->last_accepted_id ? REPLAY_UNSENT : REPLAY_REFUSED;
    client_call_end(call, status);
}

/* A call that ended has detached its stream, so one that is still attached was cut off. */
static void on_stream_close(struct http2_session *session, struct http2_stream *stream,
                            uint32_t error) {
    struct http2_client *client = client_of(session);
    client->open_streams--;
    if (stream)
        on_reset(client, call_of(stream), error);
    client->base.ops->on_change(&client->base);
}

static const char *cause_of_closing(const struct http2_client *client) {
    if (client->has_ignored_ping)
        return "it did not answer a ping in time (keepalive.timeout)";
    if (client->session.fault == NGHTTP2_INTERNAL_ERROR) /* Its HPACK table could not grow. */
        return errno_text(ENOMEM);
    if (client->session.fault)
        return client->base.is_ready ? "it broke the HTTP/2 protocol" : "it does not speak HTTP/2";
    const char *failure = socket_failure(&client->base.socket);
    if (failure)
        return failure;
    return client->base.is_ready ? "it closed the connection"
                                 : "it closed the connection without speaking HTTP/2";
}

static void on_stream_lost(struct http2_session *session, struct http2_stream *stream) {
    struct client_call *call = call_of(stream);
    struct status status = status_new(RPC_UNAVAILABLE, "%s was lost: %s", call->peer,
                                      cause_of_closing(client_of(session)));
    status.replay = has_left(call) ? REPLAY_UNSAFE : REPLAY_UNSENT;
    call_end(&call->call, status);
}

/* Pings. */

static struct http2_client *client_of_keepalive(struct keepalive *keepalive) {
    return CONTAINER_OF(keepalive, struct http2_client, keepalive);
}

static bool has_calls(struct keepalive *keepalive) {
    return client_of_keepalive(keepalive)->session.streams.first;
}

static void ping(struct keepalive *keepalive) {
    struct http2_session *session = &client_of_keepalive(keepalive)->session;
    http2_session_submitted(session, nghttp2_submit_ping(session->nghttp2, 0, NULL));
}

static void on_silence(struct keepalive *keepalive) {
    struct http2_client *client = client_of_keepalive(keepalive);
    client->has_ignored_ping = true;
    client_close(&client->base, ETIMEDOUT);
}

/* The connection. */

static void on_control(struct http2_session *session, const nghttp2_frame *frame) {
    struct http2_client *client = client_of(session);
    if (frame->hd.type == NGHTTP2_GOAWAY)
        client->last_accepted_id = frame->goaway.last_stream_id;
    else if (frame->hd.type == NGHTTP2_SETTINGS && !(frame->hd.flags & NGHTTP2_FLAG_ACK))
        client->base.is_ready = true;
    else
        return;
    client->base.ops->on_change(&client->base);
}

static void on_read(struct socket *socket, struct slice *data) {
    struct http2_client *client = client_of_socket(socket);
    keepalive_note_input(&client->keepalive);
    http2_session_receive(&client->session, data);
}

static void on_flush(struct socket *socket) {
    struct http2_client *client = client_of_socket(socket);
    /* Stream ids have run out, and the last stream is over. */
    if (client->open_streams == 0 &&
        nghttp2_session_get_next_stream_id(client->session.nghttp2) > INT32_MAX)
        http2_session_fail(&client->session, NGHTTP2_NO_ERROR);
    http2_session_produce(&client->session);
}

static void on_close(struct socket *socket) {
    struct http2_client *client = client_of_socket(socket);
    keepalive_fini(&client->keepalive);
    http2_session_fini(&client->session);
    client->base.ops->on_close(&client->base, cause_of_closing(client));
}

static void dial_backend(struct client_connection *base, const struct client_ops *ops,
                         struct loop *loop, const struct dial *dial,
                         const struct client_settings *settings) {
    static const struct keepalive_ops keepalive_ops = {has_calls, ping, on_silence};
    static const struct socket_ops socket_ops = {on_read, on_flush, on_close, NULL};
    static const struct http2_role role = {.on_block = on_reply_block,
                                           .on_data = on_reply_data,
                                           .on_approach = on_reply_approach,
                                           .on_input_end = on_reply_end,
                                           .on_head_sent = on_request_head_sent,
                                           .on_sent = on_request_sent,
                                           .on_close = on_stream_close,
                                           .on_lost = on_stream_lost,
                                           .on_malformed = on_malformed_reply,
                                           .on_control = on_control};
    struct http2_client *client = client_of_base(base);
    *client = (struct http2_client){.base.ops = ops};
    keepalive_init(&client->keepalive, &keepalive_ops, loop, settings->keepalive);
    socket_connect(&base->socket, &socket_ops, loop, dial);
    if (!http2_session_init(&client->session, &role, &base->socket, settings->header_size, 0))
        client_close(base, ENOMEM);
}

static bool is_usable(struct client_connection *client) {
    return client_is_open(client) &&
           nghttp2_session_check_request_allowed(client_of_base(client)->session.nghttp2);
}

static uint32_t capacity(struct client_connection *client) {
    uint32_t allowed = nghttp2_session_get_remote_settings(client_of_base(client)->session.nghttp2,
                                                           NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
    return allowed < MOST_STREAMS ? allowed : MOST_STREAMS;
}

static bool has_room(struct client_connection *client) {
    return is_usable(client) && client_of_base(client)->open_streams < capacity(client);
}

const struct transport http2_transport = {.most_connections = 256,
                                          .dial = dial_backend,
                                          .is_usable = is_usable,
                                          .has_room = has_room,
                                          .capacity = capacity,
                                          .open = open_call,
                                          .stop = stop_call,
                                          .has_left = has_left};
