#include "rpc/transport/http1/fields.h"

#include <ctype.h>

bool http1_is_hop_by_hop(struct text name, struct text connection_options) {
    static const char *const names[] = {
        "connection",       "host", "http2-settings",    "keep-alive",
        "proxy-connection", "te",   "transfer-encoding", "upgrade"};
    for (size_t i = 0; i < LENGTH(names); i++)
        if (text_equals(name, text_of(names[i])))
            return true;
    return text_has_token(connection_options, name);
}

bool http1_is_legal_field(const struct header *field) {
    for (size_t i = 0; i < field->value.length; i++)
        if (iscntrl((unsigned char)field->value.data[i]) && field->value.data[i] != '\t')
            return false;
    return field->name.length && text_is_made_of(field->name, "!#$%&'*+-.^_`|~");
}

const char *http1_check_field(const struct header *field) {
    uint64_t length;
    if (field->name.length == 0)
        return "a header has no name";
    if (text_equals(field->name, TEXT("content-length")) &&
        !text_to_number(field->value, INT64_MAX, &length))
        return "Content-Length is too large";
    return NULL;
}

bool http1_is_unsupported_coding(struct text value, size_t *count) {
    return (*count)++ || !text_equals_ignoring_case(value, TEXT("chunked"));
}

void http1_write_field(struct string *out, struct text name, struct text value) {
    string_add(out, name);
    string_add(out, TEXT(": "));
    string_add(out, value);
    string_add(out, TEXT("\r\n"));
}

bool http1_fields_are_too_large(const struct http1_fields *fields) {
    size_t partial_size = fields->target.length + fields->name.length + fields->value.length;
    return headers_size(&fields->block) + partial_size > fields->size_limit;
}

static int collect(llhttp_t *llhttp, struct string *into, const char *at, size_t length) {
    string_add(into, (struct text){at, length});
    return http1_fields_are_too_large(llhttp->data) ? -1 : HPE_OK;
}

int http1_on_target(llhttp_t *llhttp, const char *at, size_t length) {
    return collect(llhttp, &((struct http1_fields *)llhttp->data)->target, at, length);
}

int http1_on_name(llhttp_t *llhttp, const char *at, size_t length) {
    return collect(llhttp, &((struct http1_fields *)llhttp->data)->name, at, length);
}

int http1_on_value(llhttp_t *llhttp, const char *at, size_t length) {
    return collect(llhttp, &((struct http1_fields *)llhttp->data)->value, at, length);
}

int http1_on_field(llhttp_t *llhttp) {
    struct http1_fields *fields = llhttp->data;
    for (size_t i = 0; i < fields->name.length; i++)
        fields->name.data[i] = (char)tolower((unsigned char)fields->name.data[i]);
    struct text name = string_text(&fields->name), value = text_trim(string_text(&fields->value));
    headers_add(&fields->block, name, value);
    if (text_equals(name, TEXT("connection")))
        string_printf(&fields->options, "%.*s,", TEXT_ARGS(value));
    fields->block.is_broken |=
        fields->name.is_broken || fields->value.is_broken || fields->options.is_broken;
    fields->name.length = fields->value.length = 0;
    return http1_fields_are_too_large(fields) ? -1 : HPE_OK;
}

void http1_fields_clear(struct http1_fields *fields) {
    string_fini(&fields->target);
    string_fini(&fields->name);
    string_fini(&fields->value);
    string_fini(&fields->options);
    headers_fini(&fields->block);
}
