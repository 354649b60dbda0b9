/* Decides when to ping a backend, and when to give up on it. Its owner embeds it, on one loop.
 *
 * A backend that computes may be as silent as one that has frozen. So a ping that goes unanswered
 * soon marks the connection as silent, and closes it only after the whole timeout.
 *
 * A gRPC server by default ends a connection at the third ping that comes within five minutes of
 * the one before, unless it has sent HEADERS or DATA between them. While a ping would count against
 * us, a fresh connection stands in for it.
 *
 * Calls and reads only set fields. One timer looks at them, and stops while there are no calls. */
#pragma once

#include "rpc/transport/client.h"

struct keepalive;

struct keepalive_ops {
    bool (*has_calls)(struct keepalive *keepalive);
    void (*ping)(struct keepalive *keepalive);
    /* As client_ops.probe. */
    bool (*probe)(struct keepalive *keepalive, int64_t since_ns);
    /* Whether the backend's machine has stopped acknowledging what we send. */
    bool (*is_host_gone)(struct keepalive *keepalive);
    /* A ping's answer is overdue; or, with false, something has come after all. */
    void (*on_silence)(struct keepalive *keepalive, bool is_silent);
    /* The connection must be closed. */
    void (*on_timeout)(struct keepalive *keepalive);
};

struct keepalive {
    struct keepalive_settings settings;

    /* The rest is private. */
    const struct keepalive_ops *ops;
    struct loop *loop;
    struct timer timer;
    enum keepalive_state {
        KEEPALIVE_WATCHING,
        KEEPALIVE_PROBING,
        KEEPALIVE_PINGED,
        KEEPALIVE_SILENT,
    } state;
    unsigned silent_ticks;
    unsigned strikes;     /* Pings that the server has counted against us. */
    int64_t asked_ns;     /* When the latest ping or probe began. */
    int64_t next_ping_ns; /* The earliest that the server would not mind. */
};

void keepalive_init(struct keepalive *keepalive, const struct keepalive_ops *ops, struct loop *loop,
                    struct keepalive_settings settings);
void keepalive_fini(struct keepalive *keepalive);

/* Private. */
void keepalive_schedule_tick(struct keepalive *keepalive);
void keepalive_take_answer(struct keepalive *keepalive);

static inline void keepalive_note_call(struct keepalive *keepalive) {
    if (!timer_is_running(&keepalive->timer) && keepalive->settings.interval_ns)
        keepalive_schedule_tick(keepalive);
}

/* Anything at all has come. */
static inline void keepalive_note_input(struct keepalive *keepalive) {
    keepalive->silent_ticks = 0;
    if (keepalive->state != KEEPALIVE_WATCHING)
        keepalive_take_answer(keepalive);
}

/* HEADERS or DATA has come. */
static inline void keepalive_note_reply(struct keepalive *keepalive) {
    keepalive->next_ping_ns = 0;
    keepalive->strikes = 0;
}
