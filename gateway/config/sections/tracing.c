/* The `tracing` section. */
#include "gateway/config/sections/sections.h"

static void link_tracing(struct loader *loader, void *item) {
    struct tracing_config *tracing = item;
    const struct config *config = loader->config;
    const struct upstream_config *upstream =
        tracing->upstream_name
            ? loader_resolve_name(loader, &config->upstreams, item, &tracing->upstream_name)
            : NULL;
    if (!upstream)
        return;
    tracing->upstream = (size_t)(upstream - config->upstreams.at);
    if (upstream->connections.protocol != PROTOCOL_GRPC)
        loader_error(loader, tracing->item.line,
                     "spans are sent as OTLP over gRPC, and upstream \"%s\" speaks plain HTTP; "
                     "remove its protocol, and use the collector's gRPC port, usually 4317",
                     tracing->upstream_name);
}

static const struct option tracing_options[] = {
    {"upstream", offsetof(struct tracing_config, upstream_name), &text_type, .is_required = true,
     .help = "The collector, which receives OTLP over gRPC."},
    {"sample", offsetof(struct tracing_config, sample), &decimal_type, "0.01", .max = 1,
     .help = "The fraction of calls without a `traceparent` that start a trace. A call that has "
             "one follows its caller's decision."},
    {"service", offsetof(struct tracing_config, service), &text_type, "fangate",
     .help = "The `service.name` of the spans."},
};
const struct section tracing_section = {"tracing", "tracing: {upstream: otel, sample: 0.01}",
                                        OPTIONS(struct tracing_config, tracing_options),
                                        .has_shorthand = true, .link = link_tracing};
