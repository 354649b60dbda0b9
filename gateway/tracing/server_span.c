#include "gateway/tracing/server_span.h"

#include "rpc/base/memory.h"
#include "rpc/call/path.h"
#include "rpc/trace/conventions.h"

/* A repeated traceparent is invalid. */
static bool read_context(const struct headers *headers, struct trace_context *out) {
    const struct header *found = NULL;
    for (size_t i = 0; i < headers->count; i++) {
        if (!text_equals(headers->fields[i].name, TRACEPARENT_HEADER))
            continue;
        if (found)
            return false;
        found = &headers->fields[i];
    }
    return found && trace_context_parse(found->value, out);
}

static bool draw(struct tracer *tracer, double probability) {
    return (double)(tracer_random(tracer) >> 11) * 0x1p-53 < probability;
}

bool server_span_begin(struct tracer *tracer, double sample, struct request *request) {
    struct trace_context caller;
    bool has_caller = read_context(&request->headers, &caller);
    if (has_caller ? !(caller.flags & TRACE_SAMPLED) : !draw(tracer, sample))
        return true;
    struct span *span = request->stats->span = memory_allocate(sizeof *span);
    if (!span)
        return true;
    *span = span_of_server(tracer, has_caller ? &caller : NULL, request->arrival_ns);
    if (has_caller)
        return true;
    char storage[TRACEPARENT_SIZE];
    headers_remove(&request->headers, TRACESTATE_HEADER); /* It belongs to some other trace. */
    return request_set_header(request, TRACEPARENT_HEADER,
                              trace_context_format(&span->context, storage));
}

void server_span_end(const struct request *request, const struct status *status, struct text route,
                     bool route_speaks_grpc) {
    struct request_stats *stats = request->stats;
    bool is_rpc = request->is_grpc || (route_speaks_grpc && path_has_method_form(request->path));
    struct call_summary summary = {.is_rpc = is_rpc,
                                   .method = request->method,
                                   .path = request->path,
                                   .authority = request->host,
                                   .route = route,
                                   .code = is_rpc ? status_final_code(status, stats->http_status)
                                                  : status->code,
                                   .message = status_message(status),
                                   .http_status = stats->http_status};
    struct span_writer writer;
    if (span_write_call(&writer, stats->span, &summary)) {
        span_write_text(&writer, TEXT("client.address"), request_client(request));
        if (!is_rpc)
            span_write_text(&writer, TEXT("url.scheme"),
                            headers_find(&request->headers, TEXT("x-forwarded-proto")));
        if (stats->total) {
            span_write_number(&writer, TEXT("fangate.fanout.succeeded"), stats->succeeded);
            span_write_number(&writer, TEXT("fangate.fanout.total"), stats->total);
        }
        span_write_finish(&writer);
    }
    memory_free(stats->span);
    stats->span = NULL;
}
