/* How a socket closes when its peer is slow, on a clock that the test advances. */
#include "rpc/net/socket.h"

#include "test/support/unit.h"

#include <stdlib.h>
#include <unistd.h>

struct fixture {
    struct loop *loop;
    struct socket socket;
    int peer;
    bool is_closed;
};

static void on_read(struct socket *socket, struct slice *data) {
    data->length = 0;
}

static void on_flush(struct socket *socket) {}

static void on_close(struct socket *socket) {
    CONTAINER_OF(socket, struct fixture, socket)->is_closed = true;
}

/* Leaves the socket with more output than the kernel will take. */
static int set_up(void **state) {
    static const struct socket_ops ops = {on_read, on_flush, on_close, NULL};
    static const uint8_t output[SOCKET_OUTPUT_SIZE];
    struct fixture *f = *state = calloc(1, sizeof *f);
    int ends[2];
    CHECK(f && socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    CHECK(setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){4096}, sizeof(int)) == 0);
    f->loop = loop_new();
    f->peer = ends[1];
    loop_advance(f->loop, 0);
    socket_init(&f->socket, &ops, f->loop, ends[0]);
    socket_write(&f->socket, (struct slice){.data = output, .length = sizeof output});
    return 0;
}

static int tear_down(void **state) {
    struct fixture *f = *state;
    socket_close(&f->socket, 0);
    loop_turn(f->loop, false);
    loop_free(f->loop);
    close(f->peer);
    free(f);
    return 0;
}

static void pass_a_minute(struct fixture *f) {
    for (int tick = 0; tick < 1200; tick++) {
        loop_turn(f->loop, false);
        loop_advance(f->loop, 50 * MILLISECOND);
    }
}

static void finishing_times_out_on_a_peer_that_never_reads(void **state) {
    struct fixture *f = *state;
    socket_finish(&f->socket);
    pass_a_minute(f);
    assert_true(f->is_closed);
}

static void finishing_after_flush_delivers_everything_to_a_peer_that_pauses(void **state) {
    struct fixture *f = *state;
    socket_finish_after_flush(&f->socket);
    pass_a_minute(f);
    size_t total = 0;
    for (int turn = 0; turn < 1000; turn++) {
        char space[4096];
        ssize_t length = read(f->peer, space, sizeof space);
        total += length > 0 ? (size_t)length : 0;
        loop_turn(f->loop, false);
    }
    assert_int_equal(total, SOCKET_OUTPUT_SIZE);
    pass_a_minute(f);
    assert_true(f->is_closed);
}

static void finishing_after_flush_ends_when_the_peer_leaves(void **state) {
    struct fixture *f = *state;
    socket_finish_after_flush(&f->socket);
    pass_a_minute(f);
    shutdown(f->peer, SHUT_WR);
    pass_a_minute(f);
    assert_false(f->is_closed);
    close(f->peer);
    f->peer = -1;
    pass_a_minute(f);
    assert_true(f->is_closed);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(finishing_times_out_on_a_peer_that_never_reads),
        TEST(finishing_after_flush_delivers_everything_to_a_peer_that_pauses),
        TEST(finishing_after_flush_ends_when_the_peer_leaves),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
