/* Parameters are first arranged in a tree of fields, and then written along with the JSON's
 * objects. So the message has each field once, and no reader has to merge or choose. */
#include "rpc/protobuf/json/encoder.h"
#include "rpc/protobuf/json/parameters.h"

enum { SHORT_VALUE = 64 };

struct parameter {
    enum parameter_kind kind;
    struct text name, value;
};

/* The fields that a parameter's name passes through. It is empty if the parameter is dropped. */
struct field_path {
    const struct proto_field *fields[WIRE_MAX_DEPTH - 1];
    size_t depth;
};

/* A field that a parameter sets or passes through. The links are node numbers, and zero is none. */
struct node {
    const struct proto_field *field;
    struct parameter parameter; /* The first that reached this field. */
    uint32_t first_child, next_sibling;
    uint32_t next_value, last_value; /* The further elements of a repeated field. */
    bool is_written;
};

static struct node *node_at(const struct encoder *encoder, uint32_t number) {
    return (struct node *)encoder->parameters.items + number - 1;
}

/* Returns the child that is `field` or another member of its oneof. */
static uint32_t find_child(const struct encoder *encoder, uint32_t parent,
                           const struct proto_field *field) {
    uint32_t child = node_at(encoder, parent)->first_child;
    while (child && node_at(encoder, child)->field->slot != field->slot)
        child = node_at(encoder, child)->next_sibling;
    return child;
}

/* Under `ignores_unknown`, a query parameter that cannot be used is dropped. */
static bool may_drop(const struct encoder *encoder, const struct parameter *parameter) {
    return parameter->kind == PARAMETER_QUERY && encoder->options.style.ignores_unknown;
}

/* Puts the parameter's name before the cause of the error. Returns false. */
COLD static bool blame(struct encoder *encoder, const struct parameter *parameter) {
    struct status cause = status_take(&encoder->error.status);
    struct string name = {0};
    string_add_json(&name, text_clip(parameter->name, JSON_MAX_QUOTE));
    json_error_set(&encoder->error, cause.code, "the %s %s: %s",
                   parameter->kind == PARAMETER_QUERY ? "query parameter" : "path's value for",
                   string_text(&name).data, status_message(&cause).data);
    string_fini(&name);
    status_fini(&cause);
    return false;
}

/* Reading. */

static bool is_in_json(const struct encoder *encoder, const struct proto_message *type,
                       const struct proto_field *field) {
    const struct proto_field *body = proto_field_by_number(type, encoder->options.field);
    return body && body->slot == field->slot;
}

static bool resolve(struct encoder *encoder, const struct proto_message *type,
                    const struct parameter *parameter, struct field_path *path) {
    struct json_error *error = &encoder->error;
    path->depth = 0;
    for (struct text rest = parameter->name; rest.data;) {
        struct text name = text_split(&rest, '.');
        const struct proto_field *field = proto_field_by_name(type, name);
        if (!field && may_drop(encoder, parameter)) {
            encoder_note_ignored(encoder, type->full_name, name);
            path->depth = 0;
            return true;
        }
        if (!field) {
            unknowns_add_json_name(encoder->options.unknowns, name);
            return JSON_FAIL(error, "%.*s has no such field", TEXT_ARGS(type->full_name));
        }
        if (path->depth == WIRE_MAX_DEPTH - 1)
            return JSON_FAIL_TOO_DEEP(error);
        if (!path->depth && parameter->kind == PARAMETER_QUERY && encoder->options.field &&
            is_in_json(encoder, type, field))
            return may_drop(encoder, parameter) ||
                   JSON_FAIL(error, "this field belongs in the body");
        if (field->is_repeated && field->message && (rest.data || !field->message->well_known))
            return JSON_FAIL(error, "a URL cannot hold a map or a list of messages");
        if (rest.data && !field->message)
            return JSON_FAIL(error, "%.*s is not a message", TEXT_ARGS(field->name));
        if (!rest.data && field->message && !field->message->well_known)
            return JSON_FAIL(error, "this is a message; name its fields, as in %.*s.FIELD",
                             TEXT_ARGS(field->name));
        path->fields[path->depth++] = field;
        type = field->message;
    }
    return true;
}

/* Returns the node's number, or zero after a failure. */
static uint32_t add_node(struct encoder *encoder, struct node node) {
    struct node *added = scratch_push(&encoder->parameters, 1);
    if (!added)
        return JSON_FAIL_NO_MEMORY(&encoder->error);
    *added = node;
    return added->last_value = (uint32_t)encoder->parameters.count;
}

/* For a parameter that names a field which is in the tree, or a part of a field that is set. */
static bool add_again(struct encoder *encoder, uint32_t first, const struct parameter *parameter) {
    const struct proto_field *field = node_at(encoder, first)->field;
    if (node_at(encoder, first)->parameter.kind == PARAMETER_BOUND)
        return may_drop(encoder, parameter) ||
               JSON_FAIL(&encoder->error, "the path sets this field");
    if (!field->is_repeated)
        return JSON_FAIL(&encoder->error, "the field is given twice");
    uint32_t added = add_node(encoder, (struct node){.field = field, .parameter = *parameter});
    if (added) {
        node_at(encoder, node_at(encoder, first)->last_value)->next_value = added;
        node_at(encoder, first)->last_value = added;
    }
    return added != 0;
}

static bool add_to_tree(struct encoder *encoder, const struct parameter *parameter,
                        const struct field_path *path) {
    uint32_t parent = PARAMETER_ROOT;
    for (size_t i = 0; i < path->depth; i++) {
        const struct proto_field *field = path->fields[i];
        uint32_t child = find_child(encoder, parent, field);
        if (child && node_at(encoder, child)->field != field)
            return JSON_FAIL(&encoder->error, "another field of the same oneof is already set");
        if (child && (i + 1 == path->depth || !node_at(encoder, child)->first_child))
            return add_again(encoder, child, parameter);
        if (!child) {
            child = add_node(encoder,
                             (struct node){field, *parameter,
                                           .next_sibling = node_at(encoder, parent)->first_child});
            if (!child)
                return false;
            node_at(encoder, parent)->first_child = child;
        }
        parent = child;
    }
    return true;
}

bool parameters_read(struct encoder *encoder, const struct proto_message *type) {
    encoder->is_in_parameter = true;
    CHECK(add_node(encoder, (struct node){0}) == PARAMETER_ROOT);
    struct wire_reader reader = {.rest = encoder->options.parameters};
    for (struct wire_field name, value; wire_next(&reader, &name) && wire_next(&reader, &value);) {
        struct parameter parameter = {(enum parameter_kind)name.number, name.bytes, value.bytes};
        struct field_path path;
        if (!resolve(encoder, type, &parameter, &path) ||
            !add_to_tree(encoder, &parameter, &path) || !json_check_progress(&encoder->error))
            return blame(encoder, &parameter);
    }
    encoder->is_in_parameter = false;
    return true;
}

bool parameters_override(struct encoder *encoder, uint32_t parent,
                         const struct proto_field *field) {
    uint32_t child = find_child(encoder, parent, field);
    if (!child)
        return false;
    if (node_at(encoder, child)->field != field || !node_at(encoder, child)->first_child)
        return true;
    if (!field->message->well_known)
        encoder->next_node = child;
    return false;
}

/* Writing. */

static bool takes_bool(const struct proto_field *field) {
    const struct proto_message *type = field->message;
    return (type && type->well_known == PROTO_WRAPPER ? type->fields : field)->type == PROTO_BOOL;
}

/* Converts `json` in the middle of the main text. */
static bool encode_other_text(struct encoder *encoder, const struct node *node, struct text json) {
    struct lexer *lexer = &encoder->lexer;
    const char *at = lexer->at, *end = lexer->end, *token = lexer->token;
    lexer->at = json.data;
    lexer->end = json.data + json.length;
    bool is_skipped = false;
    bool is_valid = (!may_drop(encoder, &node->parameter) ||
                     skip_unknown_enum(encoder, node->field, &is_skipped)) &&
                    (is_skipped || encode_single(encoder, node->field));
    lexer->at = at;
    lexer->end = end;
    lexer->token = token;
    return is_valid;
}

/* Every value but a bool may be quoted in JSON. */
static bool write_value(struct encoder *encoder, const struct node *node) {
    struct text value = node->parameter.value;
    bool is_plain = json_plain_length(value) == value.length;
    if (!is_plain && !text_is_utf8(value))
        return JSON_FAIL(&encoder->error, "the value is not UTF-8");
    if (node->field->type == PROTO_STRING) {
        wire_add_bytes(encoder->out, node->field->number, value);
        return true;
    }
    if (takes_bool(node->field) && text_equals_ignoring_case(value, TEXT("true")))
        return encode_other_text(encoder, node, TEXT("true"));
    if (takes_bool(node->field) && text_equals_ignoring_case(value, TEXT("false")))
        return encode_other_text(encoder, node, TEXT("false"));
    if (is_plain && value.length <= SHORT_VALUE) {
        char quoted[SHORT_VALUE + 2] = "\"";
        *(char *)mempcpy(quoted + 1, value.data, value.length) = '"';
        return encode_other_text(encoder, node, (struct text){quoted, value.length + 2});
    }
    struct string json = {0};
    string_add_json(&json, value);
    bool is_valid = json.is_broken ? JSON_FAIL_NO_MEMORY(&encoder->error)
                                   : encode_other_text(encoder, node, string_text(&json));
    string_fini(&json);
    return is_valid;
}

static bool write_values(struct encoder *encoder, uint32_t number) {
    for (; number; number = node_at(encoder, number)->next_value) {
        const struct node *node = node_at(encoder, number);
        encoder->is_in_parameter = true;
        if (!write_value(encoder, node) || !json_check_progress(&encoder->error))
            return blame(encoder, &node->parameter);
        encoder->is_in_parameter = false;
    }
    return true;
}

static bool write_message(struct encoder *encoder, uint32_t number) {
    const struct proto_field *field = node_at(encoder, number)->field;
    bool is_group = field->type == PROTO_GROUP;
    size_t prefix = is_group ? 0 : prefixes_open(&encoder->prefixes, field->number);
    if (is_group)
        wire_write_tag(encoder->out, field->number, WIRE_GROUP);
    encoder->depth++;
    if (!parameters_write(encoder, number))
        return false;
    encoder->depth--;
    if (is_group)
        wire_write_tag(encoder->out, field->number, WIRE_GROUP_END);
    else
        prefixes_close(&encoder->prefixes, prefix);
    return true;
}

bool parameters_write(struct encoder *encoder, uint32_t parent) {
    if (node_at(encoder, parent)->is_written)
        return true;
    node_at(encoder, parent)->is_written = true;
    for (uint32_t number = node_at(encoder, parent)->first_child; number;) {
        const struct node *child = node_at(encoder, number);
        if (!child->is_written &&
            !(child->first_child ? write_message : write_values)(encoder, number))
            return false;
        number = child->next_sibling;
    }
    return true;
}

void parameters_init(struct encoder *encoder) {
    scratch_init(&encoder->parameters, sizeof(struct node));
    encoder->next_node = 0;
    encoder->is_in_parameter = false;
}
