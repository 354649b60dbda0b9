#include "rpc/codecs/rest/binding.h"

#include "rpc/codecs/rest/http_body.h"

/* Field numbers in google/api/annotations.proto and http.proto. */
enum { OPTION_HTTP = 72295728 };
enum { RULE_GET = 2, RULE_PUT, RULE_POST, RULE_DELETE, RULE_PATCH, RULE_BODY, RULE_CUSTOM };
enum { RULE_ADDITIONAL_BINDINGS = 11, RULE_RESPONSE_BODY };
enum { CUSTOM_KIND = 1, CUSTOM_PATH };

enum { MAX_METHOD_LENGTH = 32 };

/* Merges a serialized HttpRule into `rule`. */
static void read_rule(struct rest_rule *rule, struct text serialized) {
    static const char *const methods[] = {[RULE_GET] = "GET",
                                          [RULE_PUT] = "PUT",
                                          [RULE_POST] = "POST",
                                          [RULE_DELETE] = "DELETE",
                                          [RULE_PATCH] = "PATCH"};
    struct wire_reader reader = {.rest = serialized};
    for (struct wire_field field; wire_next(&reader, &field);) {
        if (field.type != WIRE_BYTES)
            continue;
        if (field.number >= RULE_GET && field.number <= RULE_PATCH) {
            rule->http_method = text_of(methods[field.number]);
            rule->path = field.bytes;
        } else if (field.number == RULE_CUSTOM) {
            struct text kind = wire_find_bytes(field.bytes, CUSTOM_KIND);
            struct text path = wire_find_bytes(field.bytes, CUSTOM_PATH);
            rule->http_method = kind.data ? kind : rule->http_method;
            rule->path = path.data ? path : rule->path;
        } else if (field.number == RULE_BODY) {
            rule->body = field.bytes;
        } else if (field.number == RULE_RESPONSE_BODY) {
            rule->response_body = field.bytes;
        }
    }
}

bool rest_method_has_rules(const struct proto_method *method) {
    return wire_find_bytes(method->options, OPTION_HTTP).data != NULL;
}

/* protoc writes the option in several pieces if the file sets its fields one by one. */
bool rest_rules_next(struct rest_rules *rules, struct rest_rule *rule) {
    struct text serialized;
    *rule = (struct rest_rule){0};
    if (!rules->has_begun) {
        rules->has_begun = true;
        rules->options.rest = rules->method->options;
        for (struct wire_reader all = rules->options;
             wire_next_bytes(&all, OPTION_HTTP, &serialized);)
            read_rule(rule, serialized);
        if (rule->http_method.data || rule->path.data)
            return true;
        *rule = (struct rest_rule){0};
    }
    while (!wire_next_bytes(&rules->rule, RULE_ADDITIONAL_BINDINGS, &serialized))
        if (!wire_next_bytes(&rules->options, OPTION_HTTP, &rules->rule.rest))
            return false;
    read_rule(rule, serialized);
    return true;
}

const struct proto_field *rest_find_field(const struct proto_message *type, struct text path) {
    const struct proto_field *field = NULL;
    for (; path.data; type = field->is_repeated ? NULL : field->message)
        if (!type || !(field = proto_field_by_name(type, text_split(&path, '.'))))
            return NULL;
    return field;
}

static struct status check_variables(const struct rest_binding *binding) {
    const struct proto_message *input = binding->method->input;
    for (size_t i = 0; i < binding->path.variable_count; i++) {
        struct text name = binding->path.variables[i].field_path;
        const struct proto_field *field = rest_find_field(input, name);
        if (!field)
            return status_invalid("the variable", name, "is not a field of the request");
        if (field->is_repeated || (field->message && !field->message->well_known))
            return status_invalid("the variable", name, "is a message, a list or a map");
        for (size_t j = 0; j < i; j++)
            if (text_equals(binding->path.variables[j].field_path, name))
                return status_invalid("the variable", name, "appears twice");
    }
    return (struct status){0};
}

/* Finds the field for `body` or `response_body`, if `name` names one. */
static struct status find_body(const char *key, struct text name, const struct proto_message *type,
                               const struct proto_field **field, bool *is_raw) {
    if (name.length && !text_equals(name, TEXT("*")) && !(*field = proto_field_by_name(type, name)))
        return status_invalid(key, name, "is not a top-level field of its message");
    if (*field)
        type = (*field)->type == PROTO_MESSAGE && !(*field)->is_repeated ? (*field)->message : NULL;
    *is_raw = type && is_http_body(type);
    return (struct status){0};
}

struct status rest_binding_init(struct rest_binding *binding, const struct proto_method *method,
                                const struct rest_rule *rule, struct arena *arena) {
    struct text kind = rule->http_method;
    *binding = (struct rest_binding){
        .method = method, .http_method = kind, .has_body = rule->body.length > 0};
    if (!kind.length || kind.length > MAX_METHOD_LENGTH ||
        !(text_is_made_of(kind, "-_") || text_equals(kind, REST_ANY_METHOD)))
        return status_new(RPC_INVALID_ARGUMENT, "it has no valid HTTP method");
    struct status status = path_template_parse(&binding->path, rule->path, arena);
    if (status.code == RPC_OK)
        status = check_variables(binding);
    if (status.code == RPC_OK && binding->has_body)
        status = find_body("the body", rule->body, method->input, &binding->request_field,
                           &binding->has_raw_request);
    if (status.code == RPC_OK)
        status = find_body("the response_body", rule->response_body, method->output,
                           &binding->reply_field, &binding->has_raw_reply);
    return status;
}
