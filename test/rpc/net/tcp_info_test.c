#include "rpc/net/tcp_info.h"

#include "test/support/unit.h"

#include <linux/filter.h>
#include <poll.h>
#include <unistd.h>

/* Polls for up to a minute, since only the kernel's timers can change the answer. */
static bool becomes_unacknowledged(const struct socket *socket) {
    for (int i = 0; i < 6000 && !socket_is_unacknowledged(socket, SECOND); i++)
        poll(NULL, 0, 10);
    return socket_is_unacknowledged(socket, SECOND);
}

static void only_a_peer_whose_packets_stop_is_unacknowledged(void **state) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    struct socket near = {.fd = socket(AF_INET, SOCK_STREAM, 0)};
    CHECK(bind(listener, (struct sockaddr *)&address, sizeof address) == 0);
    CHECK(listen(listener, 1) == 0);
    CHECK(getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0);
    CHECK(connect(near.fd, (struct sockaddr *)&address, sizeof address) == 0);
    int far = accept(listener, NULL, NULL);

    assert_int_equal(write(near.fd, "unread", 6), 6);
    assert_false(socket_is_unacknowledged(&near, 0));

    struct sock_filter drop_all = BPF_STMT(BPF_RET | BPF_K, 0);
    struct sock_fprog program = {1, &drop_all};
    CHECK(setsockopt(far, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program) == 0);
    assert_int_equal(write(near.fd, "lost", 4), 4);
    assert_true(becomes_unacknowledged(&near));
    assert_false(socket_is_unacknowledged(&near, 3600 * SECOND));
    close(far);
    close(near.fd);
    close(listener);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_peer_whose_packets_stop_is_unacknowledged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
