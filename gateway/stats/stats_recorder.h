/* Counts and logs one route's calls, on one reactor. */
#pragma once

#include "gateway/stats/access_log.h"
#include "gateway/stats/stats_store.h"

struct stats_recorder {
    struct route_stats_shard *shard;
    struct access_log *log;
    struct text route, upstream;
};

/* Borrows the arguments. `route` is NULL for calls that match no route. */
struct stats_recorder stats_recorder_of(const struct stats_store *stats,
                                        const struct route_config *route, size_t reactor,
                                        struct access_log *log);

static inline void stats_recorder_start(const struct stats_recorder *recorder) {
    counter_add(&recorder->shard->started, 1);
}

/* Call it once for each stats_recorder_start. Frees what the request kept about its caller. */
void stats_recorder_finish(const struct stats_recorder *recorder, const struct request *request,
                           const struct status *status);
