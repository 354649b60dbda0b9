#include "rpc/upstream/retry_budget.h"

static void catch_up(struct retry_budget *budget, int64_t now_ns) {
    int64_t period = now_ns / RETRY_BUDGET_PERIOD;
    if (period == budget->period)
        return;
    budget->previous = period == budget->period + 1 ? budget->present : (struct retry_counts){0};
    budget->present = (struct retry_counts){0};
    budget->period = period;
}

void retry_budget_note_call(struct retry_budget *budget, int64_t now_ns) {
    catch_up(budget, now_ns);
    budget->present.calls++;
}

bool retry_budget_take(struct retry_budget *budget, struct retry_budget_settings settings,
                       int64_t now_ns) {
    catch_up(budget, now_ns);
    size_t calls = budget->present.calls + budget->previous.calls;
    size_t repeats = budget->present.repeats + budget->previous.repeats;
    if (repeats >= settings.floor + calls * settings.percent / 100)
        return false;
    budget->present.repeats++;
    return true;
}
