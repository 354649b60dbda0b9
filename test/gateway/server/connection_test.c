/* A connection's timeouts and rate limits, tested exactly on a frozen clock. */
#include "gateway/server/connection.h"

#include "rpc/transport/http2/server.h"
#include "test/support/stepped_loop.h"
#include "test/support/unit.h"

#include <stdlib.h>
#include <unistd.h>

#define SETTINGS "\0\0\0\4\0\0\0\0\0"
#define PING "\0\0\10\6\0\0\0\0\0\0\0\0\0\0\0\0\0"
#define HEADERS "\0\0\6\1\4\0\0\0\1\x83\x86\x84\1\1t" /* POST http://t/ */
#define RESET "\0\0\4\3\0\0\0\0\1\0\0\0\10"
#define CALM_GOAWAY_END "\0\0\0\13"

enum { BURST = 20000, PER_SECOND = 1000, TIMEOUT_S = 10, STREAM_ID_OFFSET = 5 };

struct fixture {
    struct loop *loop;
    struct service service;
    struct connection connection;
    bool is_closed;
    int client;
    uint32_t stream_id;
    struct string received;
};

static struct call *refuse(struct service *service, struct request *request,
                           struct caller *caller) {
    struct loop *loop = CONTAINER_OF(service, struct fixture, service)->loop;
    return call_new_ended(loop, caller, status_new(RPC_UNIMPLEMENTED, "nothing is served"));
}

static void on_close(struct connection *connection) {
    CONTAINER_OF(connection, struct fixture, connection)->is_closed = true;
}

static int set_up(void **state) {
    struct fixture *f = *state = malloc(sizeof *f);
    int ends[2];
    CHECK(f && socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    *f = (struct fixture){.loop = stepped_loop_new(),
                          .service = {.open = refuse,
                                      .header_size = 1024,
                                      .streams = 100,
                                      .handshake_timeout_ns = TIMEOUT_S * SECOND,
                                      .header_timeout_ns = TIMEOUT_S * SECOND},
                          .client = ends[0],
                          .stream_id = 1};
    connection_init(&f->connection, f->loop, ends[1], NULL, &f->service, on_close);
    return 0;
}

static int tear_down(void **state) {
    struct fixture *f = *state;
    if (!f->is_closed)
        socket_close(&f->connection.socket, 0);
    loop_turn(f->loop, false);
    close(f->client);
    loop_free(f->loop);
    string_fini(&f->received);
    free(f);
    return 0;
}

static void advance(struct fixture *f, int64_t delay_ns) {
    loop_advance(f->loop, delay_ns);
    loop_turn(f->loop, false);
    char part[4096];
    for (ssize_t length; (length = read(f->client, part, sizeof part)) > 0;)
        string_add(&f->received, (struct text){part, (size_t)length});
}

static void send_text(struct fixture *f, struct text text) {
    assert_int_equal(write(f->client, text.data, text.length), text.length);
    advance(f, 0);
}

static bool is_open(const struct fixture *f) {
    return !f->is_closed && f->connection.socket.state == SOCKET_OPEN;
}

static void assert_got_enhance_your_calm(const struct fixture *f) {
    struct text end = TEXT(CALM_GOAWAY_END);
    assert_false(is_open(f));
    assert_memory_equal(f->received.data + f->received.length - end.length, end.data, end.length);
}

/* Rate-limited frames. */

static void add_ping(struct fixture *f, struct string *out) {
    string_add(out, TEXT(PING));
}

static void add_on_stream(struct string *out, struct text frame, uint32_t id) {
    string_add(out, frame);
    memcpy(out->data + out->length - frame.length + STREAM_ID_OFFSET, &(uint32_t){htonl(id)}, 4);
}

static void add_early_reset(struct fixture *f, struct string *out) {
    add_on_stream(out, TEXT(HEADERS), f->stream_id);
    add_on_stream(out, TEXT(RESET), f->stream_id);
    f->stream_id += 2;
}

typedef void frame_maker(struct fixture *f, struct string *out);

static void flood(struct fixture *f, frame_maker *add, size_t count) {
    for (size_t batch; count; count -= batch) {
        struct string frames = {0};
        batch = size_min(count, 50);
        for (size_t i = 0; i < batch; i++)
            add(f, &frames);
        send_text(f, string_text(&frames));
        string_fini(&frames);
    }
}

static void assert_rate_limit(struct fixture *f, frame_maker *add, size_t burst, int seconds) {
    send_text(f, TEXT(HTTP2_PREFACE SETTINGS));
    flood(f, add, burst);
    while (seconds--) {
        advance(f, SECOND);
        flood(f, add, PER_SECOND);
    }
    assert_true(is_open(f));
    flood(f, add, 1);
    assert_got_enhance_your_calm(f);
}

/* The preface's SETTINGS is the first of the burst. */
static void idle_frames_have_a_burst(void **state) {
    assert_rate_limit(*state, add_ping, BURST - 1, 0);
}

static void idle_frames_then_have_a_rate(void **state) {
    assert_rate_limit(*state, add_ping, BURST - 1, 3);
}

static void early_resets_have_a_burst(void **state) {
    assert_rate_limit(*state, add_early_reset, BURST, 0);
}

static void early_resets_then_have_a_rate(void **state) {
    assert_rate_limit(*state, add_early_reset, BURST, 3);
}

/* Timeouts. */

static void await_timeout(struct fixture *f) {
    advance(f, TIMEOUT_S * SECOND - 1);
    assert_true(is_open(f));
    advance(f, 1);
    assert_false(is_open(f));
}

static void a_silent_client_has_the_handshake_timeout(void **state) {
    await_timeout(*state);
}

static void an_http1_head_has_the_header_timeout(void **state) {
    struct fixture *f = *state;
    advance(f, SECOND);
    send_text(f, TEXT("GET / HTTP/1.1\r\n"));
    await_timeout(f);
    assert_text_contains(string_text(&f->received), "HTTP/1.1 408 ");
}

static void an_http2_block_has_the_header_timeout(void **state) {
    struct fixture *f = *state;
    send_text(f, TEXT(HTTP2_PREFACE SETTINGS));
    advance(f, 3600 * SECOND);
    send_text(f, (struct text){HEADERS, TEXT(HEADERS).length - 1});
    await_timeout(f);
    assert_got_enhance_your_calm(f);
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(idle_frames_have_a_burst),
        TEST(idle_frames_then_have_a_rate),
        TEST(early_resets_have_a_burst),
        TEST(early_resets_then_have_a_rate),
        TEST(a_silent_client_has_the_handshake_timeout),
        TEST(an_http1_head_has_the_header_timeout),
        TEST(an_http2_block_has_the_header_timeout),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
