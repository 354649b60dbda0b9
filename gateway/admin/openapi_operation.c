#include "gateway/admin/openapi_operation.h"

/* Types may be recursive, so only this much of a request is listed as query parameters. */
enum { MAX_QUERY_DEPTH = 5, MAX_QUERY_FIELDS = 500 };

/* The path. */

static const struct template_variable *variable_at(const struct path_template *template,
                                                   size_t segment) {
    for (size_t i = 0; i < template->variable_count; i++)
        if (template->variables[i].first <= segment && segment < template->variables[i].end)
            return &template->variables[i];
    return NULL;
}

static bool is_whole(const struct template_variable *variable) {
    return variable && variable->end == variable->first + 1;
}

static void add_wildcard_name(const struct path_template *template, size_t segment,
                              struct string *out) {
    const struct template_variable *variable = variable_at(template, segment);
    string_add(out, variable ? variable->field_path : TEXT("segment"));
    if (!is_whole(variable))
        string_printf(out, "-%zu", segment + 1);
}

void openapi_add_path(const struct path_template *template, bool has_names, struct string *out) {
    for (size_t i = 0; i < template->segment_count; i++) {
        bool is_literal = template->segments[i].kind == SEGMENT_LITERAL;
        string_add(out, is_literal ? TEXT("/") : TEXT("/{"));
        if (!is_literal && has_names)
            add_wildcard_name(template, i, out);
        string_add(out, is_literal ? template->segments[i].literal : TEXT("}"));
    }
    if (template->verb.data)
        string_printf(out, ":%.*s", TEXT_ARGS(template->verb));
}

static void add_path_parameters(struct openapi_types *types,
                                const struct openapi_operation *operation, struct string *out) {
    const struct rest_binding *binding = operation->binding;
    for (size_t i = 0; i < binding->path.segment_count; i++) {
        const struct template_variable *variable = variable_at(&binding->path, i);
        if (binding->path.segments[i].kind == SEGMENT_LITERAL)
            continue;
        openapi_add_comma(out);
        string_add(out, TEXT("{\"name\":\""));
        add_wildcard_name(operation->names, i, out);
        string_printf(out, "\",\"in\":\"path\",\"required\":true,\"description\":\"%s%.*s.%s\",",
                      is_whole(variable) ? "The field "
                      : variable         ? "Part of the field "
                                         : "Ignored",
                      TEXT_ARGS(variable ? variable->field_path : TEXT("")),
                      i == binding->path.many ? " It may be several segments." : "");
        string_add(out, TEXT("\"schema\":"));
        if (is_whole(variable))
            openapi_add_field(types, rest_find_field(binding->method->input, variable->field_path),
                              out);
        else
            string_add(out, TEXT("{\"type\":\"string\"}"));
        string_add(out, TEXT("}"));
    }
}

/* The query. */

struct query_walk {
    struct openapi_types *types;
    const struct rest_binding *binding;
    const struct proto_field *path[MAX_QUERY_DEPTH];
    size_t visits;
    struct string *out;
};

static bool is_bound(const struct query_walk *walk, size_t depth) {
    const struct rest_binding *binding = walk->binding;
    for (size_t i = 0; i < binding->path.variable_count; i++) {
        struct text rest = binding->path.variables[i].field_path;
        const struct proto_message *type = binding->method->input;
        size_t same = 0;
        while (same <= depth && rest.data &&
               proto_field_by_name(type, text_split(&rest, '.')) == walk->path[same])
            type = walk->path[same++]->message;
        if (same > depth)
            return true;
    }
    return false;
}

static void add_query_parameter(struct query_walk *walk, size_t depth) {
    struct string name = {0};
    for (size_t i = 0; i <= depth; i++)
        string_printf(&name, "%s%.*s", i ? "." : "",
                      TEXT_ARGS(openapi_field_name(walk->types, walk->path[i])));
    openapi_add_comma(walk->out);
    string_add(walk->out, TEXT("{\"name\":"));
    string_add_json(walk->out, string_text(&name));
    string_add(walk->out, TEXT(",\"in\":\"query\",\"schema\":"));
    openapi_add_field(walk->types, walk->path[depth], walk->out);
    string_add(walk->out, TEXT("}"));
    walk->out->is_broken |= name.is_broken;
    string_fini(&name);
}

/* Whether the field's JSON is a string, a number or a bool, or a list of those. */
static bool fits_in_url(const struct proto_field *field) {
    const struct proto_message *type = field->message;
    return !type ||
           (type->well_known == PROTO_WRAPPER ? !type->fields[0].is_repeated
                                              : type->well_known && type->well_known != PROTO_ANY);
}

static bool should_enter(const struct query_walk *walk, size_t depth) {
    const struct proto_field *field = walk->path[depth];
    for (size_t i = 0; i < depth; i++)
        if (walk->path[i]->message == field->message)
            return false;
    return !field->is_repeated && !field->message->well_known && depth + 1 < MAX_QUERY_DEPTH;
}

static void add_query_parameters(struct query_walk *walk, const struct proto_message *type,
                                 size_t depth) {
    for (size_t i = 0; i < type->field_count && walk->visits++ < MAX_QUERY_FIELDS; i++) {
        const struct proto_field *field = walk->path[depth] = &type->fields[i];
        if (field->is_extension || (!depth && field == walk->binding->request_field))
            continue;
        if (fits_in_url(field) && !is_bound(walk, depth))
            add_query_parameter(walk, depth);
        else if (!fits_in_url(field) && should_enter(walk, depth))
            add_query_parameters(walk, field->message, depth + 1);
    }
}

/* The bodies. */

struct body {
    const struct proto_message *type;
    const struct proto_field *field; /* NULL for the whole message. */
    bool is_raw, is_stream;
};

static void add_content(struct openapi_types *types, struct body body, struct string *out) {
    if (body.is_raw) {
        string_add(out, TEXT("\"content\":{\"*/*\":{\"schema\":{\"type\":\"string\",\"format\":"
                             "\"binary\"}}"));
        return;
    }
    string_printf(
        out, "\"content\":{\"application/%s\":{\"schema\":", body.is_stream ? "x-ndjson" : "json");
    if (body.field)
        openapi_add_field(types, body.field, out);
    else
        openapi_add_message(types, body.type, out);
    string_add(out, TEXT("}"));
}

static void add_responses(struct openapi_types *types, const struct openapi_operation *operation,
                          struct string *out) {
    const struct rest_binding *binding = operation->binding;
    bool is_stream = binding->method->is_server_streaming ||
                     (operation->route && operation->route->merge.kind == MERGE_STREAM);
    bool has_lines = is_stream && !binding->has_raw_reply;
    string_printf(out, ",\"responses\":{\"200\":{\"description\":\"%s\",",
                  has_lines ? "One reply on each line, or in each event." : "The reply.");
    add_content(types,
                (struct body){binding->method->output, binding->reply_field, binding->has_raw_reply,
                              is_stream},
                out);
    if (has_lines)
        string_add(out, TEXT(",\"text/event-stream\":{\"schema\":{\"type\":\"string\"}}"));
    string_add(out,
               TEXT("}},\"default\":{\"$ref\":\"#/components/responses/" OPENAPI_ERROR "\"}}"));
}

void openapi_add_operation(struct openapi_types *types, const struct openapi_operation *operation,
                           struct string *out) {
    const struct rest_binding *binding = operation->binding;
    const struct proto_method *method = binding->method;
    const struct route_config *route = operation->route;
    types->uses_proto_names = route && route->json.style.uses_proto_names;
    string_printf(out, "{\"operationId\":\"%.*s\",\"tags\":[\"%.*s\"],\"summary\":\"%.*s\"",
                  TEXT_ARGS(operation->id), TEXT_ARGS(method->service->full_name),
                  TEXT_ARGS(method->name));
    if (route && route->auth.tokens_file)
        string_add(out, TEXT(",\"security\":[{\"" OPENAPI_BEARER "\":[]}]"));
    string_add(out, TEXT(",\"parameters\":["));
    add_path_parameters(types, operation, out);
    if (!binding->has_body || binding->request_field)
        add_query_parameters(&(struct query_walk){.types = types, .binding = binding, .out = out},
                             method->input, 0);
    string_add(out, TEXT("]"));
    if (binding->has_body) {
        string_add(out, TEXT(",\"requestBody\":{"));
        add_content(types,
                    (struct body){method->input, binding->request_field, binding->has_raw_request,
                                  method->is_client_streaming},
                    out);
        string_add(out, TEXT("}}"));
    }
    add_responses(types, operation, out);
    string_add(out, TEXT("}"));
}
