#include "rpc/codecs/rest/url.h"

#include "rpc/protobuf/json/parameters.h"

enum decoding {
    DECODE_SEGMENT,
    DECODE_SEGMENTS, /* %2F stays as it is, so that it still differs from a separator. */
    DECODE_QUERY,    /* A plus is a space. */
};

/* Adds a parameter's name or value. Returns false if it has a malformed escape. */
static bool add_decoded(struct string *parameters, enum decoding decoding, struct text text) {
    size_t mark =
        wire_begin(parameters, decoding == DECODE_QUERY ? PARAMETER_QUERY : PARAMETER_BOUND);
    char *at = output_reserve(parameters, text.length);
    if (!at)
        return true;
    while (text.length) {
        const char *start = text.data;
        if (*start != '%') {
            *at++ = (char)(*start == '+' && decoding == DECODE_QUERY ? ' ' : *start);
            text = text_after(text, 1);
            continue;
        }
        char decoded = text_take_unescaped(&text);
        if (text.data == start + 1)
            return false;
        if (decoded == '/' && decoding == DECODE_SEGMENTS)
            at = mempcpy(at, start, (size_t)(text.data - start));
        else
            *at++ = decoded;
    }
    output_commit(parameters, at);
    wire_end(parameters, mark);
    return true;
}

static struct status refuse_escape(const char *what, struct text text) {
    return status_invalid(what, text, "has a % without two hex digits; write % as %25");
}

struct status url_read_path(const struct path_template *template, struct text path,
                            struct string *parameters) {
    struct text values[TEMPLATE_MAX_SEGMENTS];
    path_template_capture(template, path, values);
    for (size_t i = 0; i < template->variable_count; i++) {
        const struct template_variable *variable = &template->variables[i];
        bool is_one = template_variable_is_one_segment(template, variable);
        wire_add_bytes(parameters, PARAMETER_BOUND, variable->field_path);
        if (!add_decoded(parameters, is_one ? DECODE_SEGMENT : DECODE_SEGMENTS, values[i]))
            return refuse_escape("the path", path);
    }
    return (struct status){0};
}

struct status url_read_query(struct text query, struct string *parameters) {
    while (query.length) {
        struct text pair = text_split(&query, '&'), value = pair;
        if (!pair.length)
            continue;
        struct text name = text_split(&value, '=');
        if (!add_decoded(parameters, DECODE_QUERY, name) ||
            !add_decoded(parameters, DECODE_QUERY, value))
            return refuse_escape("the query parameter", pair);
    }
    return (struct status){0};
}
