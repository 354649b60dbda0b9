#include "rpc/http2/keepalive.h"

enum {
    /* Input is not timed, so a ping is late by up to one tick. */
    TICKS_PER_INTERVAL = 4,
    /* Five minutes, and a margin, since the server times the pings as they reach it. */
    POLITE_GAP_SECONDS = 310,
};

void keepalive_schedule_tick(struct keepalive *keepalive) {
    timer_start_in(&keepalive->timer, keepalive->loop,
                   keepalive->settings.interval_ns / TICKS_PER_INTERVAL);
}

static void send_ping(struct keepalive *keepalive) {
    struct loop *loop = keepalive->loop;
    keepalive->is_awaiting_answer = true;
    keepalive->next_ping_ns = loop_after(loop, POLITE_GAP_SECONDS * SECOND);
    timer_start_in(&keepalive->timer, loop, keepalive->settings.timeout_ns);
    keepalive->ops->ping(keepalive);
}

static void on_due(struct timer *timer) {
    struct keepalive *keepalive = CONTAINER_OF(timer, struct keepalive, timer);
    if (keepalive->is_awaiting_answer) {
        keepalive->ops->on_silence(keepalive);
        return;
    }
    /* The count outlasts the calls, so that a run of short ones finds a frozen backend too. */
    bool is_overdue = keepalive->silent_ticks == TICKS_PER_INTERVAL;
    keepalive->silent_ticks += !is_overdue;
    if (!keepalive->ops->has_calls(keepalive))
        return;
    if (is_overdue && loop_now(keepalive->loop) >= keepalive->next_ping_ns)
        send_ping(keepalive);
    else
        keepalive_schedule_tick(keepalive);
}

void keepalive_init(struct keepalive *keepalive, const struct keepalive_ops *ops, struct loop *loop,
                    struct keepalive_settings settings) {
    *keepalive =
        (struct keepalive){.settings = settings, .ops = ops, .loop = loop, .timer.on_due = on_due};
}

void keepalive_fini(struct keepalive *keepalive) {
    timer_stop(&keepalive->timer);
}
