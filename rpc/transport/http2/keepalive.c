#include "rpc/transport/http2/keepalive.h"

#include <sys/param.h>

enum {
    /* Input has no timestamp, so a ping may be one tick late. */
    TICKS_PER_INTERVAL = 4,
    /* A gRPC server's five minutes, plus a margin. */
    SERVER_PING_GAP_SECONDS = 310,
    TOLERATED_STRIKES = 2,
    SHORTEST_GRACE_MS = 1000,
    LONGEST_GRACE_MS = 5000,
    SHORTEST_PROBE_GAP_MS = 1000,
};

/* Returns how long a responsive backend may take to answer a ping or a probe. */
static int64_t grace(const struct keepalive *keepalive) {
    int64_t grace_ns = MAX(keepalive->settings.interval_ns / 2, SHORTEST_GRACE_MS * MILLISECOND);
    return MIN(MIN(grace_ns, LONGEST_GRACE_MS * MILLISECOND), keepalive->settings.timeout_ns);
}

void keepalive_schedule_tick(struct keepalive *keepalive) {
    keepalive->state = KEEPALIVE_WATCHING;
    timer_start_in(&keepalive->timer, keepalive->loop,
                   keepalive->settings.interval_ns / TICKS_PER_INTERVAL);
}

/* The gap starts at the answer, because a busy server timestamps a ping when it reads it. */
void keepalive_take_answer(struct keepalive *keepalive) {
    enum keepalive_state state = keepalive->state;
    keepalive_schedule_tick(keepalive);
    if (state != KEEPALIVE_PROBING)
        keepalive->next_ping_ns = loop_after(keepalive->loop, SERVER_PING_GAP_SECONDS * SECOND);
    if (state == KEEPALIVE_SILENT)
        keepalive->ops->on_silence(keepalive, false);
}

static void await_answer(struct keepalive *keepalive, enum keepalive_state state) {
    keepalive->state = state;
    keepalive->asked_ns = loop_now(keepalive->loop);
    timer_start_in(&keepalive->timer, keepalive->loop, grace(keepalive));
}

static void send_ping(struct keepalive *keepalive) {
    await_answer(keepalive, KEEPALIVE_PINGED);
    keepalive->ops->ping(keepalive);
}

static void on_tick(struct keepalive *keepalive) {
    /* The count persists between calls, so a series of short calls also detects a freeze. */
    bool is_overdue = keepalive->silent_ticks == TICKS_PER_INTERVAL;
    keepalive->silent_ticks += !is_overdue;
    if (!keepalive->ops->has_calls(keepalive))
        return;
    int64_t now_ns = loop_now(keepalive->loop);
    int64_t gap_ns = MAX(keepalive->settings.interval_ns, SHORTEST_PROBE_GAP_MS * MILLISECOND);
    if (is_overdue && now_ns >= keepalive->next_ping_ns)
        send_ping(keepalive);
    else if (is_overdue && !keepalive->ops->probe(keepalive, now_ns - gap_ns))
        await_answer(keepalive, KEEPALIVE_PROBING);
    else
        keepalive_schedule_tick(keepalive);
}

/* A failed probe leads to a ping: a server may refuse new connections but serve old ones. */
static void on_probe_due(struct keepalive *keepalive) {
    if (keepalive->strikes < TOLERATED_STRIKES && keepalive->ops->has_calls(keepalive) &&
        !keepalive->ops->probe(keepalive, keepalive->asked_ns)) {
        keepalive->strikes++;
        send_ping(keepalive);
    } else {
        keepalive_schedule_tick(keepalive);
    }
}

static void on_answer_overdue(struct keepalive *keepalive) {
    int64_t left_ns =
        keepalive->asked_ns + keepalive->settings.timeout_ns - loop_now(keepalive->loop);
    if (left_ns <= 0 || keepalive->ops->is_host_gone(keepalive)) {
        keepalive->ops->on_timeout(keepalive);
        return;
    }
    timer_start_in(&keepalive->timer, keepalive->loop, MIN(left_ns, grace(keepalive)));
    if (keepalive->state == KEEPALIVE_SILENT)
        return;
    keepalive->state = KEEPALIVE_SILENT;
    keepalive->ops->on_silence(keepalive, true);
}

static void on_due(struct timer *timer) {
    struct keepalive *keepalive = CONTAINER_OF(timer, struct keepalive, timer);
    switch (keepalive->state) {
    case KEEPALIVE_WATCHING:
        on_tick(keepalive);
        break;
    case KEEPALIVE_PROBING:
        on_probe_due(keepalive);
        break;
    case KEEPALIVE_PINGED:
    case KEEPALIVE_SILENT:
        on_answer_overdue(keepalive);
        break;
    }
}

void keepalive_init(struct keepalive *keepalive, const struct keepalive_ops *ops, struct loop *loop,
                    struct keepalive_settings settings) {
    *keepalive =
        (struct keepalive){.settings = settings, .ops = ops, .loop = loop, .timer.on_due = on_due};
}

void keepalive_fini(struct keepalive *keepalive) {
    timer_stop(&keepalive->timer);
}
