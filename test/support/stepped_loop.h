/* A loop that does nothing by itself: the test turns it and moves its clock. */
#pragma once

#include "rpc/loop/loop.h"

struct loop *stepped_loop_new(void);

/* cmocka fixtures, whose state is such a loop. */
int stepped_loop_set_up(void **state);
int stepped_loop_tear_down(void **state);

#define loop_test(test) \
    cmocka_unit_test_setup_teardown(test, stepped_loop_set_up, stepped_loop_tear_down)

/* A number that grows with each call on this thread, to tell which of two events came first. */
size_t next_moment(void);
