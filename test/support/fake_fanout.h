/* A real container of fake calls, with a recorder as its caller and a stepped loop of its own.
 *
 * Like a fake call, the container is on the heap and frees itself, and this record outlives it. */
#pragma once

#include "rpc/fanout/container.h"
#include "test/support/fake_call.h"
#include "test/support/recorder.h"

struct fake_fanout {
    /* The script. An index of SIZE_MAX, the default, means no member. */
    size_t unopenable; /* `open` returns NULL for this member. */
    size_t rejected;   /* `on_result` turns this member's status into DATA_LOSS. */
    bool cancels_on_result;

    struct loop *loop;
    struct recorder recorder;
    struct container *container; /* NULL once the container is freed. */
    size_t results, finishes;
    size_t count;
    struct fake fakes[]; /* The `context` of each is this struct. */
};

/* Returns a container that is started but not launched. Each member is sent "request", and a
 * successful finish delivers "reply". */
struct fake_fanout *fake_fanout_new(struct container_rules rules, size_t count);
/* Like fake_fanout_new, but also launches the container. */
struct fake_fanout *fake_fanout_launched(struct container_rules rules, size_t count);

/* Turns the loop, and asserts that the container completes with `code` as rule L2 requires: once,
 * and after each call that it opened has stopped and been freed once. */
void fake_fanout_expect(struct fake_fanout *fanout, enum rpc_code code);

void fake_fanout_free(struct fake_fanout *fanout);
