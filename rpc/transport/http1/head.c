#include "rpc/transport/http1/head.h"

#include "rpc/call/metadata.h"
#include "rpc/transport/http1/fields.h"

enum { CONNECTION_OPTIONS_SIZE = 256 };

static bool is_foreign_coding(struct text value, size_t *codings) {
    return (*codings)++ || !text_equals_ignoring_case(value, TEXT("chunked"));
}

/* Splits "http://host/path", which a client sends when it takes us for a forward proxy. */
static void split_absolute_target(struct text *target, struct text *host, struct string *storage) {
    struct text rest = *target;
    text_split(&rest, ':');
    if (text_starts_with(*target, TEXT("/")) || !text_starts_with(rest, TEXT("//")))
        return;
    size_t end = 2;
    while (end < rest.length && rest.data[end] != '/' && rest.data[end] != '?')
        end++;
    *host = (struct text){rest.data + 2, end - 2};
    *target = text_after(rest, end);
    if (text_starts_with(*target, TEXT("/")))
        return;
    string_printf(storage, "/%.*s", TEXT_ARGS(*target));
    *target = string_text(storage);
}

/* llhttp lets these through, and a backend may answer them by ending a connection that other
 * clients share. */
static const char *find_field_fault(struct text name, struct text value) {
    uint64_t length;
    if (name.length == 0)
        return "a header has no name";
    if (text_equals(name, TEXT("content-length")) && !text_to_number(value, INT64_MAX, &length))
        return "Content-Length is too large";
    return NULL;
}

static struct status translate(const struct http1_request *request, struct headers *head,
                               struct string *options, struct string *path) {
    struct text host = {0}, target = request->target;
    size_t hosts = 0, codings = 0;
    bool wants_trailers = false, has_foreign_coding = false;
    const char *fault = NULL;
    for (size_t i = 0; i < request->fields.count; i++) {
        struct text name = request->fields.fields[i].name, value = request->fields.fields[i].value;
        fault = fault ? fault : find_field_fault(name, value);
        if (text_equals(name, TEXT("host")) && hosts++ == 0)
            host = value;
        else if (text_equals(name, TEXT("connection")))
            string_printf(options, "%.*s,", TEXT_ARGS(value));
        else if (text_equals(name, TEXT("te")))
            wants_trailers |= text_has_token(value, TEXT("trailers"));
        else if (text_equals(name, TEXT("content-type")))
            wants_trailers |= grpc_is_content_type(value); /* gRPC servers insist on it. */
        else if (text_equals(name, TEXT("transfer-encoding")))
            has_foreign_coding |= is_foreign_coding(value, &codings);
    }
    split_absolute_target(&target, &host, path);

    headers_add(head, TEXT(":method"), request->method);
    headers_add(head, TEXT(":scheme"), request->is_tls ? TEXT("https") : TEXT("http"));
    headers_add(head, TEXT(":authority"), host.length ? host : TEXT("localhost"));
    if (!text_equals(request->method, TEXT("CONNECT")))
        headers_add(head, TEXT(":path"), target);
    if (options->length > CONNECTION_OPTIONS_SIZE) /* Each field is looked up in it. */
        return status_new(RPC_INVALID_ARGUMENT, "the Connection header is too long");
    for (size_t i = 0; i < request->fields.count; i++) {
        const struct header *field = &request->fields.fields[i];
        if (!http1_is_hop_by_hop(field->name, string_text(options)))
            headers_add(head, field->name, field->value);
    }
    if (wants_trailers)
        headers_add(head, TEXT("te"), TEXT("trailers"));

    if (fault)
        return status_new(RPC_INVALID_ARGUMENT, "%s", fault);
    if (hosts > 1 || (hosts == 0 && !request->is_http10))
        return status_new(RPC_INVALID_ARGUMENT, "a request needs exactly one Host header");
    if (!text_is_made_of(host, "-._~:[]%"))
        return status_new(RPC_INVALID_ARGUMENT, "the Host header is not a host and port");
    if (has_foreign_coding || (codings && request->is_http10))
        return status_new(RPC_INVALID_ARGUMENT,
                          "Transfer-Encoding can only be chunked, and needs HTTP/1.1");
    return (struct status){0};
}

struct status http1_read_request_head(const struct http1_request *request, struct headers *head) {
    struct string options = {0}, path = {0};
    struct status status = translate(request, head, &options, &path);
    head->is_broken |= options.is_broken || path.is_broken || request->fields.is_broken;
    string_fini(&options);
    string_fini(&path);
    return status;
}

static const char *check_reply_fields(const struct headers *fields, struct string *options) {
    size_t codings = 0;
    for (size_t i = 0; i < fields->count; i++) {
        const struct header *field = &fields->fields[i];
        const char *fault = find_field_fault(field->name, field->value);
        if (fault || !http1_is_legal_field(field))
            return fault ? fault : "a header has a character that is not allowed";
        if (text_equals(field->name, TEXT("connection")))
            string_printf(options, "%.*s,", TEXT_ARGS(field->value));
        else if (text_equals(field->name, TEXT("transfer-encoding")) &&
                 is_foreign_coding(field->value, &codings))
            return "Transfer-Encoding can only be chunked";
    }
    return options->length > CONNECTION_OPTIONS_SIZE ? "the Connection header is too long" : NULL;
}

const char *http1_read_reply_block(unsigned http_status, const struct headers *fields,
                                   struct headers *block) {
    struct string options = {0};
    const char *fault = check_reply_fields(fields, &options);
    bool may_have_length = http_status && http_status != 204;
    if (http_status)
        headers_add_number(block, TEXT(":status"), http_status);
    for (size_t i = 0; i < fields->count && !fault; i++) {
        const struct header *field = &fields->fields[i];
        if (!http1_is_hop_by_hop(field->name, string_text(&options)) &&
            (may_have_length || !text_equals(field->name, TEXT("content-length"))))
            headers_add(block, field->name, field->value);
    }
    block->is_broken |= options.is_broken || fields->is_broken;
    if (block->is_broken)
        fault = "the gateway has no memory for its headers";
    string_fini(&options);
    return fault;
}
