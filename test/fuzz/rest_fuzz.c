/* Fuzzes REST bindings and URLs. The input's first byte chooses the type, and the second the JSON
 * options. Then come lines: a request's target, its body, and one binding on each further line, as
 * TEMPLATE BODY RESPONSE_BODY. A line that starts with ! is a serialized HttpRule instead. */
#include "rpc/codecs/rest/http_body.h"
#include "rpc/codecs/rest/table.h"
#include "rpc/codecs/rest/url.h"
#include "test/fuzz/support/mapping.h"

enum { OPTION_HTTP = 72295728, RULE_GET = 2, RULE_BODY = 7, RULE_RESPONSE_BODY = 12 };
enum { MAX_METHODS = 8, MAX_FIELDS = 64 };

static struct schema *schema;

void fuzz_set_up(void) {
    CHECK(schema_from_set(fuzz_protoset(), NULL, &schema).code == RPC_OK);
}

static void write_options(struct string *options, struct text line) {
    size_t rule = wire_begin(options, OPTION_HTTP);
    if (text_starts_with(line, TEXT("!"))) {
        string_add(options, text_after(line, 1));
    } else {
        wire_add_bytes(options, RULE_GET, text_split(&line, ' '));
        wire_add_bytes(options, RULE_BODY, text_split(&line, ' '));
        wire_add_bytes(options, RULE_RESPONSE_BODY, line);
    }
    wire_end(options, rule);
}

/* Matches one template in the plainest way, as a check on the table. */

static bool is_literal(struct text literal, struct text segment) {
    while (literal.length && segment.length)
        if (text_take_unescaped(&literal) != text_take_unescaped(&segment))
            return false;
    return !literal.length && !segment.length;
}

/* `rest` is absent once it has no segment left. */
static bool matches_from(const struct path_template *template, size_t index, struct text rest) {
    if (index == template->segment_count)
        return !rest.data;
    const struct template_segment *wanted = &template->segments[index];
    while (wanted->kind == SEGMENT_MANY) {
        bool is_match = matches_from(template, index + 1, rest);
        if (is_match || !rest.data)
            return is_match;
        text_split(&rest, '/');
    }
    if (!rest.data)
        return false;
    struct text segment = text_split(&rest, '/');
    return (wanted->kind == SEGMENT_ONE ? segment.length > 0
                                        : is_literal(wanted->literal, segment)) &&
           matches_from(template, index + 1, rest);
}

static bool matches(const struct path_template *template, struct text path) {
    if (!text_starts_with(path, TEXT("/")))
        return false;
    if (template->verb.data) {
        const char *colon = memrchr(path.data, ':', path.length);
        struct text verb = colon ? text_after(path, (size_t)(colon - path.data) + 1) : path;
        if (memchr(verb.data, '/', verb.length) || !is_literal(template->verb, verb))
            return false;
        path.length -= verb.length + 1;
    }
    return matches_from(template, 0, text_after(path, 1));
}

/* Every field must be known, and no singular field or oneof may be set twice. */
static void check_fields(const struct proto_message *type, struct text wire) {
    bool is_set[MAX_FIELDS] = {0};
    struct wire_reader reader = {.rest = wire};
    for (struct wire_field given;
         !type->well_known && !type->is_message_set && wire_next(&reader, &given);) {
        const struct proto_field *field = proto_field_by_number(type, given.number);
        CHECK(field && field->slot < MAX_FIELDS);
        CHECK(!is_set[field->slot]);
        is_set[field->slot] =
            !field->is_repeated && !(field->message && field->message->well_known);
        if (field->message)
            check_fields(field->message, given.bytes);
    }
    CHECK(!reader.error);
}

static void check_conversion(const struct rest_binding *binding, struct text path,
                             struct text query, struct text body, struct json_style style) {
    const struct proto_message *type = binding->method->input;
    struct string parameters = {0}, wire = {0}, json = {0};
    bool is_valid =
        fuzz_succeeded(url_read_path(&binding->path, path, &parameters), RPC_INVALID_ARGUMENT) &&
        fuzz_succeeded(url_read_query(query, &parameters), RPC_INVALID_ARGUMENT);
    struct json_options options = {.style = style,
                                   .field =
                                       binding->request_field ? binding->request_field->number : 0,
                                   .parameters = string_text(&parameters)};
    if (is_valid &&
        fuzz_succeeded(binding->has_body
                           ? protobuf_from_json(type, body, options, &wire)
                           : http_body_parse_none(binding->method, body, options, &wire),
                       RPC_INVALID_ARGUMENT)) {
        check_fields(type, string_text(&wire));
        options = (struct json_options){
            .style = style, .field = binding->reply_field ? binding->reply_field->number : 0};
        /* Parameters can set a Timestamp's parts out of its range, so printing may fail. */
        if (fuzz_succeeded(protobuf_to_json(type, string_text(&wire), options, &json),
                           RPC_INVALID_ARGUMENT))
            CHECK(fuzz_succeeded(protobuf_from_json(type, string_text(&json), options, &wire),
                                 RPC_INVALID_ARGUMENT));
    }
    string_fini(&parameters);
    string_fini(&wire);
    string_fini(&json);
}

static void check_raw_reply(const struct proto_method *method, struct text wire, uint32_t field) {
    struct string out = {0};
    struct json_options options = {.field = field};
    if (fuzz_succeeded(http_body_print(method, wire, options, &out), RPC_INTERNAL)) {
        struct text data = string_text(&out), type = text_split(&data, '\n');
        CHECK(data.data && !memchr(type.data, '\r', type.length));
    }
    string_fini(&out);
}

void fuzz_one(struct text input) {
    const struct proto_message *type = mapping_take_type(&input);
    uint8_t flags = fuzz_take_byte(&input);
    struct text query = text_split(&input, '\n'), body = text_split(&input, '\n');
    struct text path = fuzz_isolate(text_split(&query, '?'));
    struct proto_method methods[MAX_METHODS];
    struct string options[MAX_METHODS] = {0};
    struct proto_method model = {.path = TEXT("/a.B/C"), .input = type, .output = type};
    struct rest_table *table = rest_table_new();
    for (size_t i = 0; input.data && i < MAX_METHODS; i++) {
        write_options(&options[i], text_split(&input, '\n'));
        methods[i] = model;
        methods[i].options = string_text(&options[i]);
        rest_table_add(table, schema, &methods[i], (struct rest_owner){0});
    }

    struct string allowed = {0};
    const struct rest_binding *found =
        rest_table_find(table, &(struct rest_search){TEXT("GET"), path, NULL, &allowed});
    bool has_match = false;
    for (const struct rest_binding *at = table->bindings; at; at = at->next)
        has_match |= matches(&at->path, path);
    CHECK(has_match == (found || allowed.length));
    if (found) {
        CHECK(matches(&found->path, path));
        check_conversion(found, path, query, body,
                         (struct json_style){.prints_defaults = flags & 1,
                                             .uses_proto_names = flags & 2,
                                             .ignores_unknown = flags & 4});
    }
    check_raw_reply(&model, body, flags & 1);

    string_fini(&allowed);
    rest_table_release(table);
    for (size_t i = 0; i < MAX_METHODS; i++)
        string_fini(&options[i]);
    fuzz_release(path);
}
