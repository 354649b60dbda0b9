/* Counts the calls to one server. Each subchannel writes counters of its own, so a call takes no
 * lock. An endpoint shares its stats with the endpoint that replaces it in a reload. */
#pragma once

#include "rpc/base/counter.h"
#include "rpc/base/list.h"
#include "rpc/call/status.h"

struct endpoint_counters {
    struct histogram duration;
    struct counter codes[RPC_CODE_COUNT];
};

/* Each subchannel embeds one, initially zeroed. Only its loop writes the counters. */
struct endpoint_recorder {
    struct endpoint_counters counters;
    struct link link; /* Private. */
};

static inline void endpoint_recorder_add(struct endpoint_recorder *recorder, enum rpc_code code,
                                         int64_t duration_ns) {
    counter_add(&recorder->counters.codes[code], 1);
    histogram_record(&recorder->counters.duration, duration_ns);
}

/* Any thread may call the functions below. */

/* Returns the only reference, or NULL when memory runs out. */
struct endpoint_stats *endpoint_stats_new(void);
struct endpoint_stats *endpoint_stats_retain(struct endpoint_stats *stats);
/* Accepts NULL. */
void endpoint_stats_release(struct endpoint_stats *stats);

/* Borrows `recorder` until it is detached. Its counts then stay in the totals. */
void endpoint_stats_attach(struct endpoint_stats *stats, struct endpoint_recorder *recorder);
void endpoint_stats_detach(struct endpoint_stats *stats, struct endpoint_recorder *recorder);

/* Adds the totals of all loops to `sum`. */
void endpoint_stats_read(struct endpoint_stats *stats, struct endpoint_counters *sum);
