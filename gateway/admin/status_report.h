/* The gateway's state at one moment, as shown by /status and /metrics. A report borrows names, so
 * it is valid only within one callback on the control thread. */
#pragma once

#include "engine/scheduler/devices.h"
#include "gateway/stats/handshakes.h"
#include "gateway/stats/stats_store.h"
#include "gateway/tracing/exporter.h"
#include "rpc/upstream/endpoint.h"

/* Device names are unique, as are endpoint names within an upstream. A duplicate is "NAME #2". */

struct endpoint_status {
    const char *name;
    const char *device; /* NULL if the endpoint has no device. */
    const char *shard;  /* NULL unless the upstream names its shards. */
    struct endpoint_health health;
    struct endpoint_counters counters;
};

static inline uint64_t endpoint_status_calls(const struct endpoint_status *endpoint) {
    uint64_t calls = 0;
    for (size_t code = 0; code < RPC_CODE_COUNT; code++)
        calls += counter_read(&endpoint->counters.codes[code]);
    return calls;
}

struct upstream_status {
    const char *name;
    struct endpoint_status *endpoints;
    size_t endpoint_count;
};

struct device_status {
    struct device_status *next;
    struct device_report report;
    bool has_memory; /* True only for a local device. */
};

struct certificate_status {
    struct certificate_status *next;
    const char *path;
    uint64_t expiry_s; /* The earliest expiry in the chain, in Unix time. */
};

struct model_status {
    const char *name, *version;
    const char *failure; /* NULL unless the model is unavailable. */
    bool is_loaded;
    size_t memory_bytes; /* Of one session. Zero until the model is first used. */
    uint64_t succeeded, failed, runs;
};

struct reload_counts {
    uint64_t succeeded, failed;
    bool has_last_failed;
};

struct status_report {
    bool is_draining;
    int64_t uptime_ns;
    size_t workers, connections, buffered_bytes;
    uint64_t dropped_log_lines;
    struct span_counts spans;
    struct reload_counts reloads;
    struct handshake_counts handshakes;
    struct certificate_status *certificates; /* One entry for each `cert` file. */
    struct route_totals *routes;
    size_t route_count;
    struct upstream_status *upstreams;
    size_t upstream_count;
    struct device_status *devices;
    struct model_status *models;
    size_t model_count;
    struct arena arena;
};

void status_report_write_json(const struct status_report *report, struct string *out);
void status_report_write_metrics(const struct status_report *report, struct string *out);
