#include "rpc/codecs/web/connect_query.h"

#include "rpc/protobuf/json/base64.h"
#include "rpc/protobuf/output.h"

static struct text *parameter_named(struct connect_query *query, struct text name) {
    if (text_equals(name, TEXT("connect")))
        return &query->version;
    if (text_equals(name, TEXT("encoding")))
        return &query->encoding;
    if (text_equals(name, TEXT("compression")))
        return &query->compression;
    if (text_equals(name, TEXT("base64")))
        return &query->base64;
    return text_equals(name, TEXT("message")) ? &query->message : NULL;
}

struct connect_query connect_query_parse(struct text target) {
    struct connect_query query = {0};
    text_split(&target, '?');
    while (target.data) {
        struct text value = text_split(&target, '&');
        struct text *parameter = parameter_named(&query, text_split(&value, '='));
        if (parameter && !parameter->data)
            *parameter = value.data ? value : TEXT("");
    }
    return query;
}

/* Returns false at a % that starts no escape. `plus` is what + stands for. */
static bool unescape(struct text text, char plus, struct string *out) {
    while (text.length) {
        char first = *text.data;
        size_t length = text.length;
        char byte = text_take_unescaped(&text);
        if (first == '%' && text.length == length - 1)
            return false;
        output_byte(out, (char)(first == '+' ? plus : byte));
    }
    return true;
}

struct status connect_query_message(const struct connect_query *query, struct string *out) {
    bool is_base64 = text_equals(query->base64, TEXT("1"));
    struct string unescaped = {0};
    struct status status = {0};
    if (!unescape(query->message, is_base64 ? '+' : ' ', is_base64 ? &unescaped : out))
        status = status_invalid("the message", query->message,
                                "has a % that two hexadecimal digits do not follow");
    else if (is_base64 && !base64_decode(out, string_text(&unescaped)))
        status = status_invalid("the message", query->message, "is not base64");
    else if (unescaped.is_broken || out->is_broken)
        status = status_no_memory();
    string_fini(&unescaped);
    return status;
}
