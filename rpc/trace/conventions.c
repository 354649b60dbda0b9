#include "rpc/trace/conventions.h"

#include "rpc/call/authority.h"

#include <stdio.h>

/* Stands for a method that a caller may have made up, so that span names stay few. */
#define OTHER_METHOD TEXT("_OTHER")

static void write_error(struct span_writer *writer, struct text type, struct text message) {
    span_write_text(writer, TEXT("error.type"), type);
    span_write_error(writer, message);
}

/* A server span does not count the caller's own mistakes as errors. */
static bool is_error(enum rpc_code code, enum span_kind kind) {
    if (kind == SPAN_CLIENT)
        return code != RPC_OK;
    return code == RPC_UNKNOWN || code == RPC_DEADLINE_EXCEEDED || code == RPC_UNIMPLEMENTED ||
           code == RPC_INTERNAL || code == RPC_UNAVAILABLE || code == RPC_DATA_LOSS;
}

static bool write_rpc(struct span_writer *writer, const struct span *span,
                      const struct call_summary *call, int64_t end_ns) {
    struct text method = text_after(call->path, size_min(1, call->path.length));
    struct text code = text_of(rpc_code_name(call->code));
    bool is_known = call->code != RPC_UNIMPLEMENTED;
    if (!span_write_begin(writer, span, is_known ? method : TEXT("grpc"), end_ns))
        return false;
    span_write_text(writer, TEXT("rpc.system.name"), TEXT("grpc"));
    span_write_text(writer, TEXT("rpc.method"), is_known ? method : OTHER_METHOD);
    if (!is_known)
        span_write_text(writer, TEXT("rpc.method_original"), method);
    span_write_text(writer, TEXT("rpc.response.status_code"), code);
    /* Many tools still read these names, from version 1.37 of the conventions. */
    span_write_text(writer, TEXT("rpc.system"), TEXT("grpc"));
    if (is_known)
        span_write_text(writer, TEXT("rpc.service"), text_split(&method, '/'));
    span_write_number(writer, TEXT("rpc.grpc.status_code"), call->code);
    if (is_error(call->code, span->kind))
        write_error(writer, code, call->message);
    return true;
}

static bool is_standard_method(struct text method) {
    for (struct text rest = TEXT("GET POST PUT DELETE HEAD PATCH OPTIONS TRACE"); rest.data;)
        if (text_equals(text_split(&rest, ' '), method))
            return true;
    return false;
}

static bool write_http(struct span_writer *writer, const struct span *span,
                       const struct call_summary *call, int64_t end_ns) {
    bool is_known = is_standard_method(call->method);
    struct text method = is_known ? call->method : TEXT("HTTP"),
                route = text_clip(call->route, 200);
    char name[256], digits[NUMBER_TEXT_SIZE];
    snprintf(name, sizeof name, "%.*s%s%.*s", TEXT_ARGS(method), route.length ? " " : "",
             TEXT_ARGS(route));
    if (!span_write_begin(writer, span, text_of(name), end_ns))
        return false;
    span_write_text(writer, TEXT("http.request.method"), is_known ? method : OTHER_METHOD);
    span_write_text(writer, TEXT("url.path"), call->path);
    if (call->http_status)
        span_write_number(writer, TEXT("http.response.status_code"), call->http_status);
    if (call->http_status >= (span->kind == SPAN_CLIENT ? 400 : 500))
        write_error(writer, text_from_number(call->http_status, digits), call->message);
    else if (call->http_status < 400 && is_error(call->code, span->kind))
        write_error(writer, text_of(rpc_code_name(call->code)), call->message);
    return true;
}

static void write_server(struct span_writer *writer, struct text text) {
    struct authority authority;
    char storage[INET6_ADDRSTRLEN];
    bool is_host = !authority_parse(text, &authority);
    span_write_text(writer, TEXT("server.address"),
                    is_host ? authority_host(&authority, storage) : text);
    if (is_host && authority.port != AUTHORITY_NO_PORT)
        span_write_number(writer, TEXT("server.port"), (uint64_t)authority.port);
}

bool span_write_call(struct span_writer *writer, const struct span *span,
                     const struct call_summary *call) {
    if (!(call->is_rpc ? write_rpc : write_http)(writer, span, call, loop_now(span->tracer->loop)))
        return false;
    write_server(writer, call->authority);
    span_write_text(writer, TEXT("fangate.route"), call->route);
    return true;
}

void trace_wait(const struct span *parent, int64_t from_ns, int64_t until_ns,
                const char *upstream) {
    if (!parent || until_ns <= from_ns)
        return;
    struct span span = span_of_child(parent, SPAN_INTERNAL, from_ns);
    struct span_writer writer;
    if (!span_write_begin(&writer, &span, TEXT("queue"), until_ns))
        return;
    span_write_text(&writer, TEXT("fangate.upstream"), text_of(upstream));
    span_write_finish(&writer);
}
