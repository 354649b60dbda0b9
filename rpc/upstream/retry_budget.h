/* Limits retries and hedges to a share of recent calls, so that they cannot multiply the load on a
 * failing upstream. A budget starts zeroed, and belongs to one loop. */
#pragma once

#include "rpc/loop/loop.h"

/* "Recent" is the period in progress and the one before it: the last 5 to 10 seconds. */
#define RETRY_BUDGET_PERIOD (5 * SECOND)

struct retry_budget_settings {
    size_t percent; /* The allowed share of recent calls. */
    size_t floor;   /* Allowed in addition, so that a quiet upstream may retry too. */
};

struct retry_budget {
    int64_t period;
    struct retry_counts {
        size_t calls, retries;
    } current, previous;
};

void retry_budget_note_call(struct retry_budget *budget, int64_t now_ns);

/* Counts a retry or a hedge and returns true, unless the budget is spent. */
MUST_USE bool retry_budget_take(struct retry_budget *budget, struct retry_budget_settings settings,
                                int64_t now_ns);
