/* A call that does only what the test tells it to, and notes what is done to it.
 *
 * The test owns the `struct fake`, which outlives the call. The call itself is on the heap, so that
 * AddressSanitizer sees any use after its completion. */
#pragma once

#include "rpc/call/call.h"

struct fake {
    void (*on_start)(struct fake *fake); /* Optional. Runs inside call_start. */
    void *context;                       /* For `on_start`. */

    struct call *call; /* NULL before it is opened, and once it is freed. */
    size_t starts, half_closes, stops, frees;
    size_t sent, credited;                  /* In bytes. */
    enum rpc_code code;                     /* What it ended with, once it has stopped. */
    size_t opened_at, started_at, freed_at; /* From next_moment, or zero. */
};

/* Describes itself as "a fake". */
struct call *fake_open(struct fake *fake, struct loop *loop, struct caller *caller);

void fake_succeed(struct fake *fake);
void fake_fail(struct fake *fake, enum rpc_code code, const char *message);
