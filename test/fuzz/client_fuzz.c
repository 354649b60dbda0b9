/* Fuzzes a client connection to a gateway with every kind of route, and backends that echo.
 *
 * The first byte selects the form. After '0' come the client's raw bytes, in parts. After '1' or
 * '2' come a path, a newline and a message, which are framed as a valid gRPC or JSON call.
 * Mutations then reach the services without having to keep lengths consistent. */
#include "gateway/server/connection.h"
#include "rpc/grpc/server_call.h"
#include "test/fuzz/offline.h"
#include "test/fuzz/support/speech.h"
#include "test/fuzz/support/stage.h"

#include <stdlib.h>
#include <unistd.h>

enum form { FORM_BYTES, FORM_GRPC, FORM_JSON, FORM_COUNT };

static const char configuration[] =
    "listeners: unix:stage\n"
    "workers: 1\n"
    "limits: {header_size: 2KiB, message_size: 2KiB, fanout_calls: 16, streams: 8}\n"
    "engine: {objects: {vectors: vectors}, peers: shop}\n"
    "upstreams:\n"
    "  shop: {endpoints: [unix:a, unix:b], descriptors: types, balance: {hash: x-key}}\n"
    "  slots: {endpoints: unix:c, slots: 1, queue_limit: 2, on_cancel: hold}\n"
    "  web: {endpoints: unix:d, protocol: http1}\n"
    "routes:\n"
    "  - {match: /shop.Catalog/Find, upstream: shop, fanout: partial, timeout: 5s,\n"
    "     merge: {top_k: 2, field: items, by: score, sum: total}}\n"
    "  - {match: /shop., upstream: shop, retry: 2, hedge: 50ms, timeout: 5s,\n"
    "     origins: [https://a.test, \"https://*.b.test\"]}\n"
    "  - {match: /slots/, upstream: slots, timeout: 5s}\n"
    "  - {match: /locked/, upstream: slots, auth: {bearer_tokens_file: tokens}, timeout: 5s}\n"
    "  - {match: /paged/, upstream: web, fanout: all, timeout: 5s,\n"
    "     merge: {field: a, by: b, top_k: {from: k}, offset: {from: p.o}}}\n"
    "  - {match: /web/, upstream: web, timeout: 5s}\n"
    "  - {match: /, host: stage, upstream: local, timeout: 5s}\n";

/* The backends are front ends of our own, with a service that echoes. */

static void echo_message(struct server_call *server_call, struct text message) {
    struct string reply = {0};
    string_add(&reply, message);
    server_call_reply(server_call, &reply);
}

static void echo_end(struct server_call *server_call) {
    call_end(&server_call->call, (struct status){0});
}

static void echo_free(struct call *call) {
    struct server_call *server_call = CONTAINER_OF(call, struct server_call, call);
    server_call_fini(server_call);
    free(server_call);
}

static struct call *echo_open(struct service *service, struct request *request,
                              struct caller *caller) {
    static const struct call_ops call_ops = {SERVER_CALL_OPS, .free = echo_free};
    static const struct server_call_ops ops = {.on_message = echo_message, .on_end = echo_end};
    struct server_call *server_call = malloc(sizeof *server_call);
    CHECK(server_call);
    server_call_init(server_call, &call_ops, &ops, stage_loop(), request, 1 << 20, caller);
    return &server_call->call;
}

static void on_backend_close(struct connection *connection) {
    free(connection);
}

static bool on_dial(int fd) {
    static struct service echo = {.open = echo_open,
                                  .header_size = 1 << 20,
                                  .streams = 4,
                                  .handshake_timeout_ns = NEVER,
                                  .header_timeout_ns = NEVER};
    struct connection *connection = malloc(sizeof *connection);
    CHECK(connection);
    connection_init(connection, stage_loop(), fd, NULL, &echo, on_backend_close);
    return true;
}

void fuzz_set_up(void) {
    offline_on_dial = on_dial;
}

static bool is_valid_path(struct text path) {
    for (size_t i = 0; i < path.length; i++)
        if (path.data[i] <= ' ' || path.data[i] > '~')
            return false;
    return text_starts_with(path, TEXT("/")) && path.length < 100;
}

/* Gives the engine's threads time to answer before the deadline. Either outcome is valid. */
static void await_engine(void) {
    for (int i = 0; i < 20 && !speech_check_replies(string_text(&stage_client()->received), false);
         i++) {
        usleep(100);
        stage_advance(0);
    }
}

/* A well-framed call gets exactly one reply, whatever its message holds. */
static void make_call(enum form form, struct text input) {
    struct text path = text_split(&input, '\n');
    if (!input.data || !is_valid_path(path))
        return;
    struct string request = {0}, received;
    (form == FORM_GRPC ? speech_add_grpc : speech_add_post)(&request, path, input);
    stage_open(configuration);
    peer_send(stage_client(), string_text(&request));
    stage_advance(0);
    await_engine();
    stage_advance_past_timeouts();
    stage_close(&received);
    CHECK(speech_check_replies(string_text(&received), form == FORM_GRPC) == 1);
    string_fini(&request);
    string_fini(&received);
}

static void send_bytes(struct text input) {
    stage_open(configuration);
    for (struct text rest = input; rest.length && !stage_client()->has_received_end;) {
        struct text part = stage_take_part(&rest);
        peer_send(stage_client(), part);
        stage_advance(part.length ? 30 * MILLISECOND : 6 * SECOND);
    }
    struct string received;
    stage_close(&received);
    /* The end of a reply to HEAD cannot be found without parsing the requests. */
    struct string joined = {0};
    while (input.length)
        string_add(&joined, stage_take_part(&input));
    if (!memmem(string_text(&joined).data, joined.length, "HEAD", 4))
        speech_check_replies(string_text(&received), false);
    string_fini(&joined);
    string_fini(&received);
}

void fuzz_one(struct text input) {
    enum form form = fuzz_take_byte(&input) % FORM_COUNT;
    if (form == FORM_BYTES)
        send_bytes(input);
    else
        make_call(form, input);
}
