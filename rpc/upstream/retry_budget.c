#include "rpc/upstream/retry_budget.h"

static void advance_period(struct retry_budget *budget, int64_t now_ns) {
    int64_t period = now_ns / RETRY_BUDGET_PERIOD;
    if (period == budget->period)
        return;
    budget->previous = period == budget->period + 1 ? budget->current : (struct retry_counts){0};
    budget->current = (struct retry_counts){0};
    budget->period = period;
}

void retry_budget_note_call(struct retry_budget *budget, int64_t now_ns) {
    advance_period(budget, now_ns);
    budget->current.calls++;
}

bool retry_budget_take(struct retry_budget *budget, struct retry_budget_settings settings,
                       int64_t now_ns) {
    advance_period(budget, now_ns);
    size_t calls = budget->current.calls + budget->previous.calls;
    size_t retries = budget->current.retries + budget->previous.retries;
    if (retries >= settings.floor + calls * settings.percent / 100)
        return false;
    budget->current.retries++;
    return true;
}
