/* A caller that keeps what it is told. */
#pragma once

#include "rpc/call/call.h"

struct recorder {
    struct caller caller;
    struct call *cancel_on_data; /* Optional. Cancelled from inside on_data. */

    size_t heads, credited, completions;
    struct string data;
    struct status status;
    char endpoint[32];   /* The status's, which would not last. */
    size_t completed_at; /* From next_moment, or zero. */
};

void recorder_init(struct recorder *recorder);
void recorder_fini(struct recorder *recorder);

#define assert_completed(recorder, expected_code)                 \
    do {                                                          \
        assert_int_equal((recorder)->completions, 1);             \
        assert_int_equal((recorder)->status.code, expected_code); \
    } while (0)
