#include "rpc/codecs/rest/http_body.h"

#include "rpc/protobuf/json/lexer.h"

enum { BODY_CONTENT_TYPE = 1, BODY_DATA };
enum { MAX_TYPE_LENGTH = 1024, MAX_EMPTY_LENGTH = 64 };

bool is_http_body(const struct proto_message *type) {
    return text_equals(type->full_name, TEXT("google.api.HttpBody"));
}

struct status http_body_parse(const struct proto_method *method, struct text body,
                              struct json_options options, struct string *wire) {
    struct status status = protobuf_from_json(method->input, TEXT(""), options, wire);
    if (status.code != RPC_OK)
        return status;
    if (options.field)
        wire_add_length(wire, options.field, 1 + wire_varint_size(body.length) + body.length);
    wire_add_bytes(wire, BODY_DATA, body);
    return status;
}

/* Many clients send {} or null when they have nothing to send. */
static bool is_empty_json(struct text body) {
    if (body.length > MAX_EMPTY_LENGTH)
        return false;
    char storage[MAX_EMPTY_LENGTH];
    struct text squeezed = {storage, 0};
    for (size_t i = 0; i < body.length; i++)
        if (!json_is_space(body.data[i]))
            storage[squeezed.length++] = body.data[i];
    return !squeezed.length || text_equals(squeezed, TEXT("{}")) ||
           text_equals(squeezed, TEXT("null"));
}

struct status http_body_parse_none(const struct proto_method *method, struct text body,
                                   struct json_options options, struct string *wire) {
    if (!options.style.ignores_unknown && !is_empty_json(body))
        return status_new(RPC_INVALID_ARGUMENT,
                          "the body would be ignored: this path takes its fields in the URL");
    return protobuf_from_json(method->input, TEXT(""), options, wire);
}

struct http_body {
    struct text content_type, data;
    struct json_error error;
};

/* Merges the HttpBody that is `wire`, or that is in its field `number` if that is not zero. */
static bool read_body(struct http_body *body, struct text wire, uint32_t number) {
    struct wire_reader reader = {.rest = wire};
    for (struct wire_field field; wire_next(&reader, &field);) {
        if (!json_check_progress(&body->error))
            return false;
        if (field.type != WIRE_BYTES)
            continue;
        if (field.number == number && !read_body(body, field.bytes, 0))
            return false;
        if (!number && field.number == BODY_CONTENT_TYPE)
            body->content_type = field.bytes;
        if (!number && field.number == BODY_DATA)
            body->data = field.bytes;
    }
    return !reader.error ||
           JSON_FAIL_AS(&body->error, RPC_INTERNAL, "the reply is not valid: %s", reader.error);
}

static bool is_header_value(struct text text) {
    for (size_t i = 0; i < text.length && i < MAX_TYPE_LENGTH; i++)
        if (text.data[i] < ' ' || text.data[i] > '~')
            return false;
    return text.length <= MAX_TYPE_LENGTH;
}

struct status http_body_print(const struct proto_method *method, struct text wire,
                              struct json_options options, struct string *out) {
    struct http_body body = {.content_type = TEXT("")};
    json_error_init(&body.error, options.progress);
    if (!read_body(&body, wire, options.field))
        return json_error_take(&body.error, "");
    if (!is_header_value(body.content_type))
        return status_new(RPC_INTERNAL,
                          "the content_type in the reply of %.*s is not a header value",
                          TEXT_ARGS(method->path));
    string_add(out, text_trim(body.content_type));
    string_add(out, TEXT("\n"));
    string_add(out, body.data);
    return (struct status){0};
}
