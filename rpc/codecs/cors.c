#include "rpc/codecs/cors.h"

#include "rpc/codecs/codec.h"

/* The most that Chromium honours. Each call is checked again, so a reload still applies at once. */
#define PREFLIGHT_LIFETIME_S "7200"

#define ALWAYS_EXPOSED                                                        \
    "grpc-status, grpc-message, grpc-status-details-bin, fangate-succeeded, " \
    "fangate-failed, fangate-complete"

struct status cors_refusal(const struct request *request) {
    struct string cause = {0};
    string_printf(
        &cause, "refuses web pages from the Origin \"%.*s\"; its route's `origins` do not list it",
        TEXT_ARGS(text_clip(request->origin, 100)));
    struct status status =
        codec_refusal(request, RPC_PERMISSION_DENIED, 403, string_text(&cause).data);
    string_fini(&cause);
    return status;
}

struct text cors_preflight_method(const struct request *request) {
    if (!request->origin.data || !text_equals(request->method, TEXT("OPTIONS")))
        return (struct text){0};
    return headers_find(&request->headers, TEXT("access-control-request-method"));
}

struct status cors_preflight_answer(const struct request *request) {
    struct status status = {.is_relayed = true};
    struct headers *head = &status.trailers;
    headers_add(head, TEXT(":status"), TEXT("204"));
    headers_add(head, TEXT("access-control-allow-methods"), cors_preflight_method(request));
    struct text names = headers_find(&request->headers, TEXT("access-control-request-headers"));
    if (names.length)
        headers_add(head, TEXT("access-control-allow-headers"), names);
    headers_add(head, TEXT("access-control-max-age"), TEXT(PREFLIGHT_LIFETIME_S));
    return status;
}

static bool is_replaced(const struct header *field, const void *argument) {
    const struct request *request = argument;
    return text_starts_with(field->name, TEXT("access-control-")) ||
           (request->cors == CORS_PUBLIC && text_equals(field->name, TEXT("set-cookie")));
}

/* Each name is listed, because `*` has no effect on a call with cookies. */
static void expose_headers(struct headers *head) {
    struct string names = {0};
    string_add(&names, TEXT(ALWAYS_EXPOSED));
    for (size_t i = 0; i < head->count; i++) {
        const struct header *field = &head->fields[i];
        if (header_is_pseudo(field) || text_equals(field->name, TEXT("content-type")) ||
            text_equals(field->name, TEXT("content-length")) ||
            text_has_token(TEXT(ALWAYS_EXPOSED), field->name))
            continue;
        string_add(&names, TEXT(", "));
        string_add(&names, field->name);
    }
    headers_add(head, TEXT("access-control-expose-headers"), string_text(&names));
    head->is_broken |= names.is_broken;
    string_fini(&names);
}

void cors_add_headers(struct headers *head, const struct request *request) {
    bool is_preflight = cors_preflight_method(request).data;
    if (request->cors != CORS_VARIES && !is_preflight) {
        headers_remove_if(head, is_replaced, request);
        expose_headers(head);
    }
    if (request->cors == CORS_PUBLIC)
        headers_add(head, TEXT("access-control-allow-origin"), TEXT("*"));
    if (request->cors == CORS_LISTED) {
        headers_add(head, TEXT("access-control-allow-origin"), request->origin);
        headers_add(head, TEXT("access-control-allow-credentials"), TEXT("true"));
    }
    headers_add(head, TEXT("vary"),
                is_preflight
                    ? TEXT("origin, access-control-request-method, access-control-request-headers")
                    : TEXT("origin"));
}
