#include "rpc/fanout/http.h"

#include "rpc/fanout/coverage.h"

enum { QUOTED_BODY_SIZE = 200, SNIFFED_BODY_SIZE = 256, BAD_GATEWAY = 502 };

/* `names` is a comma-separated list. */
static bool is_listed(const struct header *field, const void *names) {
    return text_has_token(text_of(names), field->name);
}

bool http_ask_for_plain_bodies(struct request *request) {
    headers_remove_if(&request->headers, is_listed,
                      "range,if-range,if-none-match,if-modified-since");
    return request_set_header(request, TEXT("accept-encoding"), TEXT("identity"));
}

static bool starts_like_an_object(const struct buffer *body) {
    char start[SNIFFED_BODY_SIZE + 1] = {0};
    buffer_peek(body, start, SNIFFED_BODY_SIZE);
    return start[strspn(start, " \t\r\n")] == '{';
}

bool http_has_json_body(const struct request *request, const struct buffer *body) {
    struct text type = headers_find(&request->headers, TEXT("content-type"));
    if (!body->length || !type.length)
        return body->length;
    type = text_trim(text_split(&type, ';'));
    struct text ending = text_after(type, type.length - size_min(type.length, strlen("json")));
    return text_equals_ignoring_case(ending, TEXT("json")) ||
           text_equals_ignoring_case(type, TEXT("application/x-www-form-urlencoded")) ||
           starts_like_an_object(body);
}

static struct status failure_of(unsigned http_status, const struct buffer *body,
                                const char *label) {
    char start[QUOTED_BODY_SIZE + 1];
    struct text quoted = {start, buffer_peek(body, start, sizeof start)};
    quoted = text_clip(quoted, QUOTED_BODY_SIZE);
    quoted.length = text_utf8_length(quoted);
    while (quoted.length && (uint8_t)quoted.data[quoted.length - 1] <= ' ')
        quoted.length--;
    bool is_error = http_status >= 400;
    struct status status = status_new(is_error ? rpc_code_from_http(http_status) : RPC_UNKNOWN,
                                      "%s answered HTTP %u%s%.*s", label, http_status,
                                      quoted.length ? ": " : "", TEXT_ARGS(quoted));
    status.http_status = (uint16_t)(is_error ? http_status : BAD_GATEWAY);
    return status;
}

void http_check_reply(struct member *member, struct headers *head, const struct buffer *body,
                      const char *label) {
    if (member->http_status) {
        headers_add_number(head, TEXT(":status"), member->http_status);
        headers_add_all(head, &member->status.trailers);
    }
    uint64_t http_status = 0;
    headers_read_http_status(head, &http_status);
    status_fini(&member->status);
    if (head->is_broken)
        member->status = status_no_memory();
    else if (http_status / 100 != 2)
        member->status = failure_of((unsigned)http_status, body, label);
    for (size_t i = 0; i < head->count; i++) {
        const struct header *field = &head->fields[i];
        if (coverage_has_field(field->name) ||
            is_listed(field, "www-authenticate,retry-after,allow"))
            headers_add(&member->status.trailers, field->name, field->value);
    }
}

static bool is_coverage(const struct header *field, const void *unused) {
    return coverage_has_field(field->name);
}

void http_finish_head(struct headers *head, bool is_merged, size_t length,
                      const struct headers *metadata) {
    headers_remove_if(head, is_coverage, NULL);
    if (is_merged) /* These describe one member's body, and not the merged one. */
        headers_remove_if(head, is_listed,
                          "content-length,etag,last-modified,accept-ranges,content-md5,content-"
                          "digest,repr-digest,digest");
    if (length && !headers_find(head, TEXT("content-length")).data)
        headers_add_number(head, TEXT("content-length"), length);
    headers_add_all(head, metadata);
}
