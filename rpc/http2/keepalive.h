/* Decides when to ping a backend, and when to give up on it. Its owner embeds it, on one loop.
 *
 * A gRPC server by default ends a connection whose pings come less than five minutes apart, unless
 * it has sent HEADERS or DATA between them. So that is the most often that this pings.
 *
 * Calls and reads only set fields. One timer looks at them, and stops while there are no calls. */
#pragma once

#include "rpc/client.h"

struct keepalive;

struct keepalive_ops {
    bool (*has_calls)(struct keepalive *keepalive);
    void (*ping)(struct keepalive *keepalive);
    /* Nothing has come since the ping, for the whole timeout. */
    void (*on_silence)(struct keepalive *keepalive);
};

struct keepalive {
    struct keepalive_settings settings;

    /* The rest is private. */
    const struct keepalive_ops *ops;
    struct loop *loop;
    struct timer timer;
    unsigned silent_ticks;
    bool is_awaiting_answer;
    int64_t next_ping_ns; /* The earliest that the server would not mind. */
};

void keepalive_init(struct keepalive *keepalive, const struct keepalive_ops *ops, struct loop *loop,
                    struct keepalive_settings settings);
void keepalive_fini(struct keepalive *keepalive);

/* Private. */
void keepalive_schedule_tick(struct keepalive *keepalive);

static inline void keepalive_note_call(struct keepalive *keepalive) {
    if (!timer_is_running(&keepalive->timer) && keepalive->settings.interval_ns)
        keepalive_schedule_tick(keepalive);
}

/* Anything at all has come. */
static inline void keepalive_note_input(struct keepalive *keepalive) {
    keepalive->silent_ticks = 0;
    if (keepalive->is_awaiting_answer) {
        keepalive->is_awaiting_answer = false;
        keepalive_schedule_tick(keepalive);
    }
}

/* HEADERS or DATA has come. */
static inline void keepalive_note_reply(struct keepalive *keepalive) {
    keepalive->next_ping_ns = 0;
}
