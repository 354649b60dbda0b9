/* Sends one reactor's spans to the collector, as OTLP over gRPC. It has one export in flight at a
 * time, and drops and counts the spans that it cannot deliver. Use it only on its reactor. */
#pragma once

#include "rpc/grpc/message.h"
#include "rpc/trace/span.h"
#include "rpc/upstream/channel.h"

struct span_exporter {
    struct tracer tracer;

    /* The rest is private. */
    struct channel_pool *pool;
    struct channel *channel; /* A reference. NULL while tracing is off. */
    struct string service;
    struct task review;
    struct timer delay; /* Runs while spans wait for others to join their batch. */
    bool is_due, is_failing;

    struct {
        struct caller caller;
        struct call *call;       /* NULL between exports. */
        struct channel *channel; /* A reference. */
        struct request request;
        struct grpc_reader reply;
        size_t count, rejected;
    } export;

    struct {
        struct loop *loop;
        struct task *task; /* NULL unless a flush is in progress. */
        struct timer limit;
    } flush;
};

void span_exporter_init(struct span_exporter *exporter, struct channel_pool *pool);
/* Call it after span_exporter_close, once the loop has turned. */
void span_exporter_fini(struct span_exporter *exporter);

/* A NULL `collector` turns exports off. Copies `service`. Returns false when memory runs out. */
MUST_USE bool span_exporter_configure(struct span_exporter *exporter, struct upstream *collector,
                                      const char *service);

/* Exports the waiting spans now. Posts `task` to `loop` when none is left, or after two seconds. */
void span_exporter_flush(struct span_exporter *exporter, struct loop *loop, struct task *task);
/* Cancels any export, and abandons any flush. Later spans are dropped. */
void span_exporter_close(struct span_exporter *exporter);

/* The totals of all exporters. Any thread may read them. */
struct span_counts {
    uint64_t exported, dropped;
};

struct span_counts span_counts_read(void);
