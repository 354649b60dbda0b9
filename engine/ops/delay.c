/* Holds a slot, and its inputs' pins, for a `duration` or until it is cancelled. It simulates real
 * work, to test queues and budgets. Its output is empty. */
#include "engine/ops/op.h"
#include "rpc/loop/loop.h"

#include <errno.h>
#include <stdlib.h>
#include <time.h>

static const struct {
    const char *name;
    double ns;
} units[] = {{"ns", 1}, {"us", 1e3}, {"ms", 1e6}, {"s", 1e9}, {"m", 60e9}, {"h", 3600e9}};

#define LONGEST_NS (24 * 3600e9)

static bool read_duration(struct text text, uint64_t *ns) {
    char copy[32] = "", *end;
    if (text.length == 0 || text.length >= sizeof copy)
        return false;
    memcpy(copy, text.data, text.length);
    double number = strtod(copy, &end);
    size_t digits = (size_t)(end - copy);
    struct text unit = text_trim((struct text){end, text.length - digits});
    if (digits == 0 || digits != strspn(copy, "0123456789."))
        return false;
    for (size_t i = 0; i < LENGTH(units); i++) {
        bool is_unit =
            unit.length ? text_equals_ignoring_case(unit, text_of(units[i].name)) : number == 0;
        if (is_unit && number * units[i].ns <= LONGEST_NS) {
            *ns = (uint64_t)(number * units[i].ns);
            return true;
        }
    }
    return false;
}

static struct status plan(struct op_call *call) {
    struct text duration = text_trim(headers_find(&call->attributes, TEXT("duration")));
    if (!read_duration(duration, &call->argument))
        return status_new(RPC_INVALID_ARGUMENT,
                          "the duration of a delay cannot be \"%.*s\"; write a number and a unit, "
                          "such as 50ms, up to 24h",
                          TEXT_ARGS(text_clip(duration, 40)));
    *call->outputs[0].layout = (struct layout){TENSOR_BYTES, .rank = 1};
    call->cost = call->argument ? SIZE_MAX : 0;
    return (struct status){0};
}

static struct status run(struct op_call *call) {
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    int64_t ns = until.tv_nsec + (int64_t)call->argument;
    until = (struct timespec){until.tv_sec + ns / SECOND, ns % SECOND};
    while (call->argument && sem_clockwait(&call->cancellation, CLOCK_MONOTONIC, &until) < 0 &&
           errno == EINTR) {
    }
    return (struct status){0};
}

const struct op delay_op = {"delay", .max_inputs = OP_MAX_INPUTS, .attributes = "duration",
                            .plan = plan, .run = run};
