#include "rpc/call/request.h"

#include "rpc/call/authority.h"
#include "rpc/call/metadata.h"
#include "rpc/call/path.h"
#include "rpc/call/usage.h"

#include <stdlib.h>

enum {
    MAX_HOPS = 8,
    GRPC_FIELDS_SIZE = 128, /* Room for a derived request's content-type and te. */
};

/* The headers that the gateway interprets instead of forwarding unchanged. */
struct directives {
    struct text timeout, hops, expect, host;
};

static struct directives request_index(struct request *request) {
    struct directives directives = {0};
    request->method = request->path = request->host = (struct text){0};
    for (size_t i = 0; i < request->headers.count; i++) {
        struct text name = request->headers.fields[i].name;
        struct text value = request->headers.fields[i].value;
        if (text_equals(name, TEXT(":method")))
            request->method = value;
        else if (text_equals(name, TEXT(":path")))
            request->path = text_split(&value, '?');
        else if (text_equals(name, TEXT(":authority")))
            request->host = value;
        else if (text_equals(name, TEXT("host")))
            directives.host = value;
        else if (text_equals(name, TEXT("content-type")))
            request->is_grpc = grpc_is_content_type(value);
        else if (text_equals(name, TEXT("grpc-timeout")))
            directives.timeout = value;
        else if (text_equals(name, TEXT("fangate-hops")))
            directives.hops = value;
        else if (text_equals(name, TEXT("expect")))
            directives.expect = value;
        else if (text_equals(name, TEXT("origin")))
            request->origin = value;
    }
    if (!request->host.data)
        request->host = directives.host;
    return directives;
}

/* A fast test that nearly every path passes, and that makes check_unusual_path unnecessary. */
static bool is_plain(struct text path) {
    enum { SPECIAL = 1, DOT = 2, SLASH = 4 };
    static const uint8_t kinds[256] = {
        ['%'] = SPECIAL, ['\\'] = SPECIAL, ['#'] = SPECIAL, ['.'] = DOT, ['/'] = SLASH};
    unsigned found = 0, previous = SLASH;
    for (size_t i = 0; i < path.length; i++) {
        unsigned kind = kinds[(unsigned char)path.data[i]];
        found |= kind & (SPECIAL | previous >> 1); /* After a SLASH, a DOT counts too. */
        previous = kind;
    }
    return !found;
}

/* Refuses a path that a backend might resolve to one outside its route. */
OUT_OF_LINE static struct status check_unusual_path(struct request *request) {
    struct text path = request->path;
    if (memchr(path.data, '#', path.length))
        return status_invalid("the path", path, "has a fragment; write # as %23");
    if (memchr(path.data, '\\', path.length))
        return status_invalid("the path", path, "has a backslash; write it as %5C");
    request->has_encoded_slash = path_has_encoded_slash(path);
    struct normal_path normal;
    struct status status = {0};
    if (!normal_path_init(&normal, path, PATH_DECODE_FIRST))
        status = status_no_memory();
    else if (path_has_dot_segment(normal.text))
        status = status_invalid("the path", path, "has a dot segment, as written or once decoded");
    normal_path_fini(&normal);
    return status;
}

static struct status check_path(struct request *request) {
    if (!request->path.data)
        return status_new(RPC_UNIMPLEMENTED, "the gateway does not tunnel CONNECT requests");
    return is_plain(request->path) ? (struct status){0} : check_unusual_path(request);
}

struct status request_refuse_host(struct text host, const char *error) {
    return status_new(RPC_INVALID_ARGUMENT, "the host cannot be \"%.*s\"; %s",
                      TEXT_ARGS(text_clip(host, 200)), error);
}

/* The gateway routes by :authority, and a backend may go by the Host field (RFC 9113 §8.3.1). */
static struct status check_host(struct request *request, struct text host_field) {
    struct text host = request->host;
    if (host.length && memchr(host.data, '@', host.length))
        return status_new(RPC_INVALID_ARGUMENT, "the host has a user name; leave that out");
    if (!host_field.data || text_equals(host_field, host))
        return (struct status){0};
    if (!authority_texts_agree(host, host_field, headers_find(&request->headers, TEXT(":scheme"))))
        return status_invalid("the Host header", host_field, "differs from :authority");
    headers_remove(&request->headers, TEXT("host"));
    return (struct status){0};
}

/* Call it after the headers have moved. */
static void reindex(struct request *request) {
    struct text method = request->method;
    request_index(request);
    if (request->rest)
        request->method = method;
}

static void add_header(struct request *request, struct text name, struct text value) {
    size_t capacity = request->headers.capacity;
    headers_add(&request->headers, name, value);
    if (request->headers.capacity != capacity) /* The headers were reallocated. */
        reindex(request);
}

static struct status charge(struct request *request) {
    if (request->headers.is_broken || !budget_take(request->account, request->headers.capacity))
        return status_no_memory();
    request->charge = request->headers.capacity;
    return (struct status){0};
}

struct status request_init(struct request *request, struct headers head, struct loop *loop,
                           bool is_bodyless, struct call_usage *usage) {
    *request = (struct request){.headers = head,
                                .arrival_ns = loop_now(loop),
                                .deadline_ns = NEVER,
                                .account = usage ? usage->account : NULL,
                                .usage = usage,
                                .is_bodyless = is_bodyless,
                                .stats = &request->own_stats};
    struct directives directives = request_index(request);
    struct status status = check_path(request);
    if (status.code == RPC_OK)
        status = check_host(request, directives.host);
    if (status.code != RPC_OK)
        return status;

    if (directives.timeout.data) {
        int64_t timeout_ns;
        if (!grpc_timeout_parse(directives.timeout, &timeout_ns))
            return status_invalid("grpc-timeout", directives.timeout,
                                  "is not a number and one of the units H, M, S, m, u and n");
        request_limit_time(request, timeout_ns);
        headers_remove(&request->headers, TEXT("grpc-timeout"));
    }
    if (text_equals_ignoring_case(directives.expect, TEXT("100-continue"))) {
        request->expects_continue = !is_bodyless;
        headers_remove(&request->headers, TEXT("expect"));
    }

    uint64_t hops = 0;
    if (directives.hops.data && !text_to_number(directives.hops, UINT64_MAX, &hops))
        return status_invalid("fangate-hops", directives.hops, "is not a number");
    if (hops >= MAX_HOPS)
        return status_new(RPC_RESOURCE_EXHAUSTED,
                          "the call has passed through %d gateways (fangate-hops): "
                          "their routes probably form a loop",
                          MAX_HOPS);
    _Static_assert(MAX_HOPS < 10, "the count is one digit");
    if (directives.hops.data)
        headers_remove(&request->headers, TEXT("fangate-hops"));
    add_header(request, TEXT("fangate-hops"), (struct text){&(char){(char)('1' + hops)}, 1});
    return charge(request);
}

/* These headers describe the parent's own body or reply, so a derived request omits them. */
static bool is_about_the_body(struct text name) {
    return text_equals(name, TEXT("content-type")) || text_equals(name, TEXT("content-length")) ||
           text_equals(name, TEXT("content-encoding")) ||
           text_equals(name, TEXT("accept-encoding")) || text_equals(name, TEXT("te")) ||
           text_equals(name, TEXT("grpc-encoding")) ||
           text_equals(name, TEXT("grpc-accept-encoding"));
}

struct status request_derive(struct request *request, const struct request *parent,
                             struct text path, const struct headers *extra) {
    *request = (struct request){.arrival_ns = parent->arrival_ns,
                                .deadline_ns = parent->deadline_ns,
                                .account = parent->account,
                                .usage = parent->usage,
                                .origin = parent->origin,
                                .downstream = parent->downstream,
                                .stats = parent->stats,
                                .keys = parent->keys,
                                .jwt = parent->jwt,
                                .admitted_by = parent->admitted_by,
                                .consumed_token = parent->consumed_token,
                                .has_consumed_token = parent->has_consumed_token};
    struct headers *head = &request->headers;
    headers_reserve(head, headers_footprint(&parent->headers) + path.length + GRPC_FIELDS_SIZE);
    for (size_t i = 0; i < parent->headers.count; i++) {
        const struct header *field = &parent->headers.fields[i];
        if (text_equals(field->name, TEXT(":method")))
            headers_add(head, field->name, TEXT("POST"));
        else if (!is_about_the_body(field->name))
            headers_add(head, field->name,
                        text_equals(field->name, TEXT(":path")) ? path : field->value);
    }
    headers_add(head, TEXT("content-type"), TEXT("application/grpc"));
    headers_add(head, TEXT("te"), TEXT("trailers"));
    if (extra)
        headers_add_all(head, extra);
    if (parent->origin.data)
        headers_remove(head, TEXT("origin"));
    request_index(request);
    struct status status = charge(request);
    return status.code == RPC_OK ? check_path(request) : status;
}

struct status request_clone(struct request *request, const struct request *original,
                            struct budget_account *account) {
    *request = (struct request){.arrival_ns = original->arrival_ns,
                                .deadline_ns = original->deadline_ns,
                                .account = account,
                                .is_bodyless = original->is_bodyless,
                                .stats = &request->own_stats};
    headers_reserve(&request->headers, headers_footprint(&original->headers));
    headers_add_all(&request->headers, &original->headers);
    request_index(request);
    return charge(request);
}

void request_fini(struct request *request) {
    budget_give(request->account, request->charge);
    headers_fini(&request->headers);
    if (request->own_stats.total) {
        free(request->own_stats.slowest);
        free(request->own_stats.failed);
    }
}

bool request_set_header(struct request *request, struct text name, struct text value) {
    headers_remove(&request->headers, name);
    add_header(request, name, value);
    struct headers *headers = &request->headers;
    if (headers->is_broken)
        return false;
    struct header added = headers->fields[headers->count - 1];
    if (header_is_pseudo(&added)) { /* These must come first (RFC 9113 §8.3). */
        memmove(headers->fields + 1, headers->fields, (headers->count - 1) * sizeof added);
        headers->fields[0] = added;
    }
    return true;
}

bool request_add_header(struct request *request, struct text name, struct text value) {
    add_header(request, name, value);
    size_t capacity = request->headers.capacity;
    if (capacity > request->charge) {
        if (!budget_take(request->account, capacity - request->charge))
            return false;
        request->charge = capacity;
    }
    return !request->headers.is_broken;
}

void request_withhold_headers(struct request *request, const struct headers *names) {
    CHECK(!request->withheld[1]);
    request->withheld[request->withheld[0] != NULL] = names;
    headers_remove_spellings(&request->headers, names);
    if (request->trailers && request->trailers->count)
        request_withhold_trailers(request);
}

void request_withhold_trailers(struct request *request) {
    for (size_t i = 0; i < 2 && request->withheld[i]; i++)
        headers_remove_spellings(request->trailers, request->withheld[i]);
}

/* Returns a constant copy of `method`, or POST if it is not a standard one. */
static struct text constant_method(struct text method) {
    static const struct text methods[] = {
        TEXT_INIT("GET"),  TEXT_INIT("POST"),  TEXT_INIT("PUT"),    TEXT_INIT("DELETE"),
        TEXT_INIT("HEAD"), TEXT_INIT("PATCH"), TEXT_INIT("OPTIONS")};
    for (size_t i = 0; i < LENGTH(methods); i++)
        if (text_equals(method, methods[i]))
            return methods[i];
    return TEXT("POST");
}

bool request_retarget(struct request *request, struct text path, bool is_call) {
    struct headers *headers = &request->headers;
    size_t capacity = headers->capacity;
    request->method = constant_method(request->method);
    request->has_encoded_slash = false;
    /* Pseudo-headers come first. */
    for (size_t i = 0; i < headers->count && header_is_pseudo(&headers->fields[i]); i++) {
        if (is_call && text_equals(headers->fields[i].name, TEXT(":method"))) {
            headers_replace(headers, i, TEXT("POST"));
        } else if (text_equals(headers->fields[i].name, TEXT(":path"))) {
            headers_replace(headers, i, path);
            request->path = headers->fields[i].value;
        }
    }
    if (headers->capacity != capacity)
        reindex(request);
    return !headers->is_broken;
}

static struct status add_binary_values(struct headers *out, struct header field,
                                       size_t header_size) {
    for (struct text rest = field.value; rest.data;) {
        struct text value = text_trim(text_split(&rest, ','));
        if (!grpc_is_binary_value(value))
            return status_invalid("the header", field.name, "ends in -bin, and is not base64");
        if (headers_size(out) > header_size)
            return status_new(RPC_RESOURCE_EXHAUSTED,
                              "the -bin headers' values exceed %zu bytes (limits.header_size)",
                              header_size);
        headers_add(out, field.name, value);
    }
    return (struct status){0};
}

static struct status split_binary_headers(struct request *request, size_t header_size) {
    struct headers split = {0};
    struct status status = {0};
    for (size_t i = 0; i < request->headers.count && status.code == RPC_OK; i++) {
        struct header field = request->headers.fields[i];
        if (grpc_is_binary_name(field.name))
            status = add_binary_values(&split, field, header_size);
        else
            headers_add(&split, field.name, field.value);
    }
    if (status.code == RPC_OK &&
        (split.is_broken || !budget_take(request->account, split.capacity)))
        status = status_no_memory();
    if (status.code == RPC_OK) {
        budget_give(request->account, request->charge);
        headers_fini(&request->headers);
        request->charge = split.capacity;
        request->headers = headers_take(&split);
        reindex(request);
    }
    headers_fini(&split);
    return status;
}

OUT_OF_LINE static struct status tidy_binary_headers(struct request *request, size_t header_size) {
    for (size_t i = 0; i < request->headers.count; i++) {
        const struct header *field = &request->headers.fields[i];
        if (grpc_is_binary_name(field->name) && !grpc_is_binary_value(field->value))
            return split_binary_headers(request, header_size);
    }
    return (struct status){0};
}

/* Few requests have a binary header, so the search for one is kept apart from the rest. */
struct status request_tidy_binary_headers(struct request *request, size_t header_size) {
    const struct header *fields = request->headers.fields;
    /* The pseudo-headers come first, and none is binary. */
    for (size_t i = request->headers.count; i-- && !header_is_pseudo(&fields[i]);)
        if (grpc_is_binary_name(fields[i].name))
            return tidy_binary_headers(request, header_size);
    return (struct status){0};
}

void request_limit_time(struct request *request, int64_t timeout_ns) {
    request->deadline_ns = request_deadline_within(request, timeout_ns);
}
