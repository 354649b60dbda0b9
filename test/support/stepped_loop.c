#include "test/support/stepped_loop.h"

struct loop *stepped_loop_new(void) {
    struct loop *loop = loop_new();
    CHECK(loop);
    loop_advance(loop, 0);
    return loop;
}

int stepped_loop_set_up(void **state) {
    *state = stepped_loop_new();
    return 0;
}

int stepped_loop_tear_down(void **state) {
    loop_free(*state);
    return 0;
}

size_t next_moment(void) {
    static _Thread_local size_t moment;
    return ++moment;
}
