#include "gateway/stats/stats_recorder.h"

#include "rpc/jwt/jwt.h"

#include <stdlib.h>

struct stats_recorder stats_recorder_of(const struct stats_store *stats,
                                        const struct route_config *route, size_t reactor,
                                        struct access_log *log) {
    struct stats_recorder recorder = {.shard = stats_store_shard(stats, route, reactor),
                                      .log = log};
    if (route) {
        recorder.route = text_of(route_name(route));
        recorder.upstream = route->split.count ? TEXT("") : text_of(route->upstream_name);
    }
    return recorder;
}

static enum fanout_outcome outcome_of(const struct request_stats *stats, enum rpc_code code) {
    return code != RPC_OK ? FANOUT_FAILED : stats->is_degraded ? FANOUT_DEGRADED : FANOUT_COMPLETE;
}

/* A status that names an endpoint came from there, and so did a fan-out's, unless a queue was full.
 */
static void count_refusal(struct route_stats_shard *shard, const struct request_stats *stats,
                          const struct status *status) {
    if (status->is_relayed || status->endpoint || (stats->total && !stats->met_full_queue))
        return;
    if (status->code == RPC_UNAUTHENTICATED || status->code == RPC_PERMISSION_DENIED)
        counter_add(&shard->refusals[REFUSED_BY_AUTH], 1);
    else if (status->code == RPC_RESOURCE_EXHAUSTED && !stats->met_rate_limit)
        counter_add(&shard->refusals[REFUSED_BY_LIMIT], 1);
}

void stats_recorder_finish(const struct stats_recorder *recorder, const struct request *request,
                           const struct status *status) {
    const struct request_stats *stats = request->stats;
    int64_t now_ns = loop_now(recorder->log->loop);
    enum rpc_code code = status_final_code(status, stats->http_status);
    if (status->code != RPC_OK)
        count_refusal(recorder->shard, stats, status);
    counter_add(&recorder->shard->codes[code], 1);
    histogram_record(&recorder->shard->duration, now_ns - request->arrival_ns);
    if (stats->retries || stats->hedges) {
        counter_add(&recorder->shard->retries, stats->retries);
        counter_add(&recorder->shard->hedges, stats->hedges);
    }
    if (stats->total)
        counter_add(&recorder->shard->fanouts[outcome_of(stats, code)], 1);
    if (log_writer_is_on(recorder->log->writer))
        access_log_add(recorder->log, &(struct access_entry){request, status, code, recorder->route,
                                                             recorder->upstream, now_ns});
    if (request->jwt || stats->client_name) {
        jwt_release(request->jwt);
        free(stats->client_name);
    }
}
