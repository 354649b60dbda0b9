/* Decides when to ping a backend, and when to close its connection. Used on one loop.
 *
 * A busy backend can be as silent as a frozen one. So an unanswered ping soon marks the connection
 * as silent, but closes it only after the whole timeout.
 *
 * By default, a gRPC server closes a connection at the third ping that follows another within five
 * minutes, with no HEADERS or DATA sent between them. While a ping would count as such a strike,
 * the gateway probes the backend with a new connection instead.
 *
 * Calls and reads only set fields. One timer checks them, and stops while there are no calls. */
#pragma once

#include "rpc/transport/client.h"

struct keepalive;

struct keepalive_ops {
    bool (*has_calls)(struct keepalive *keepalive);
    void (*ping)(struct keepalive *keepalive);
    /* Follows the contract of client_ops.probe. */
    bool (*probe)(struct keepalive *keepalive, int64_t since_ns);
    /* True if the backend's host has stopped acknowledging TCP segments. */
    bool (*is_host_gone)(struct keepalive *keepalive);
    /* Called with true when a ping's answer is overdue, and with false when input resumes. */
    void (*on_silence)(struct keepalive *keepalive, bool is_silent);
    /* The owner must close the connection. */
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
    int64_t next_ping_ns; /* The earliest time at which a ping is not a strike. */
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

/* Call this when any bytes arrive. */
static inline void keepalive_note_input(struct keepalive *keepalive) {
    keepalive->silent_ticks = 0;
    if (keepalive->state != KEEPALIVE_WATCHING)
        keepalive_take_answer(keepalive);
}

/* Call this when HEADERS or DATA arrives. */
static inline void keepalive_note_reply(struct keepalive *keepalive) {
    keepalive->next_ping_ns = 0;
    keepalive->strikes = 0;
}
