/* Writes parameters after the fields from the JSON. Each is written in its own copy of the messages
 * that enclose it, and a parser merges those. */
#include "rpc/protobuf/json/encoder.h"
#include "rpc/protobuf/json/parameters.h"

struct parameter {
    enum parameter_kind kind;
    struct text name, value;
    const struct proto_field *path[WIRE_MAX_DEPTH - 1];
    size_t depth;
};

/* A field that a parameter has set or passed through. The links are indexes, and zero is none. */
struct given {
    const struct proto_field *field;
    uint32_t first_child, next_sibling;
    bool is_bound;
};

struct parameter_encoder {
    struct encoder *encoder;
    struct scratch given; /* A tree, whose root is the first item. */
    struct string json;   /* The current value. */
};

/* Under `ignores_unknown`, a query parameter that cannot be used is dropped. */
static bool may_drop(const struct encoder *encoder, const struct parameter *parameter) {
    return parameter->kind == PARAMETER_QUERY && encoder->options.style.ignores_unknown;
}

static bool drop_or_refuse(struct encoder *encoder, struct parameter *parameter,
                           const char *cause) {
    parameter->depth = 0;
    return may_drop(encoder, parameter) || JSON_FAIL(&encoder->error, "%s", cause);
}

/* Sets the parameter's path, which is left empty if the parameter is dropped. */
static bool resolve(struct encoder *encoder, const struct proto_message *type,
                    struct parameter *parameter) {
    parameter->depth = 0;
    for (struct text rest = parameter->name; rest.data;) {
        struct text name = text_split(&rest, '.');
        const struct proto_field *field = proto_field_by_name(type, name);
        if (!field && may_drop(encoder, parameter)) {
            encoder_note_ignored(encoder, type->full_name, name);
            parameter->depth = 0;
            return true;
        }
        if (!field) {
            unknowns_add_json_name(encoder->options.unknowns, name);
            return JSON_FAIL(&encoder->error, "%.*s has no such field", TEXT_ARGS(type->full_name));
        }
        if (parameter->depth == sizeof parameter->path / sizeof(void *))
            return JSON_FAIL_TOO_DEEP(&encoder->error);
        if (!parameter->depth && field->number == encoder->options.field &&
            parameter->kind == PARAMETER_QUERY)
            return drop_or_refuse(encoder, parameter, "this field belongs in the body");
        if (field->is_map ||
            (field->is_repeated && field->message && (rest.data || !field->message->well_known)))
            return JSON_FAIL(&encoder->error, "a URL cannot hold a map or a list of messages");
        if (rest.data && !field->message)
            return JSON_FAIL(&encoder->error, "%.*s is not a message", TEXT_ARGS(field->name));
        if (!rest.data && field->message && !field->message->well_known)
            return JSON_FAIL(&encoder->error,
                             "this is a message; name its fields, as in %.*s.FIELD",
                             TEXT_ARGS(field->name));
        parameter->path[parameter->depth++] = field;
        type = field->message;
    }
    return true;
}

/* Adds the parameter's path to the tree, unless it conflicts with an earlier one. */
static bool claim(struct parameter_encoder *self, struct parameter *parameter) {
    struct json_error *error = &self->encoder->error;
    uint32_t parent = 0;
    for (size_t i = 0; i < parameter->depth; i++) {
        const struct proto_field *field = parameter->path[i];
        struct given *all = self->given.items;
        uint32_t found = all[parent].first_child;
        while (found && all[found].field->slot != field->slot)
            found = all[found].next_sibling;
        bool is_whole = i + 1 == parameter->depth || (found && !all[found].first_child);
        if (found && all[found].field != field)
            return JSON_FAIL(error, "another field of the same oneof is already set");
        if (found && is_whole && all[found].is_bound)
            return drop_or_refuse(self->encoder, parameter, "the path sets this field");
        if (found && is_whole && !field->is_repeated)
            return JSON_FAIL(error, "the field is given twice");
        if (!found) {
            struct given added = {field, .next_sibling = all[parent].first_child,
                                  .is_bound = parameter->kind == PARAMETER_BOUND};
            found = all[parent].first_child = (uint32_t)self->given.count;
            if (!scratch_push(&self->given, 1))
                return JSON_FAIL_NO_MEMORY(error);
            *(struct given *)scratch_at(&self->given, found) = added;
        }
        parent = found;
    }
    return true;
}

static bool takes_bool(const struct proto_field *field) {
    const struct proto_message *type = field->message;
    return (type && type->well_known == PROTO_WRAPPER ? type->fields : field)->type == PROTO_BOOL;
}

/* Every value but a bool may be quoted in JSON. */
static bool write_value(struct parameter_encoder *self, const struct proto_field *field,
                        struct text value, bool may_skip) {
    struct encoder *encoder = self->encoder;
    if (!text_is_utf8(value))
        return JSON_FAIL(&encoder->error, "the value is not UTF-8");
    if (field->type == PROTO_STRING) {
        wire_add_bytes(encoder->out, field->number, value);
        return true;
    }
    output_rewind(&self->json, 0);
    if (takes_bool(field) && text_equals_ignoring_case(value, TEXT("true")))
        string_add(&self->json, TEXT("true"));
    else if (takes_bool(field) && text_equals_ignoring_case(value, TEXT("false")))
        string_add(&self->json, TEXT("false"));
    else
        string_add_json(&self->json, value);
    if (self->json.is_broken)
        return JSON_FAIL_NO_MEMORY(&encoder->error);
    encoder->lexer.at = self->json.data;
    encoder->lexer.end = self->json.data + self->json.length;
    bool is_skipped = false;
    return (!may_skip || skip_unknown_enum(encoder, field, &is_skipped)) &&
           (is_skipped || encode_single(encoder, field));
}

static bool write_path(struct parameter_encoder *self, const struct parameter *parameter,
                       size_t level) {
    struct encoder *encoder = self->encoder;
    const struct proto_field *field = parameter->path[level];
    encoder->depth = (unsigned)level + 1;
    if (level + 1 == parameter->depth)
        return write_value(self, field, parameter->value, may_drop(encoder, parameter));
    bool is_group = field->type == PROTO_GROUP;
    size_t prefix = is_group ? 0 : prefixes_open(&encoder->prefixes, field->number);
    if (is_group)
        wire_write_tag(encoder->out, field->number, WIRE_GROUP);
    if (!write_path(self, parameter, level + 1))
        return false;
    if (is_group)
        wire_write_tag(encoder->out, field->number, WIRE_GROUP_END);
    else
        prefixes_close(&encoder->prefixes, prefix);
    return true;
}

static bool encode_parameter(struct parameter_encoder *self, const struct proto_message *type,
                             struct parameter *parameter) {
    return resolve(self->encoder, type, parameter) && claim(self, parameter) &&
           (!parameter->depth || write_path(self, parameter, 0)) &&
           json_check_progress(&self->encoder->error);
}

/* Puts the parameter's name before the cause of the error. */
static void blame(struct parameter_encoder *self, const struct parameter *parameter) {
    struct json_error *error = &self->encoder->error;
    struct status cause = status_take(&error->status);
    output_rewind(&self->json, 0);
    string_add_json(&self->json, text_clip(parameter->name, JSON_MAX_QUOTE));
    json_error_set(error, cause.code, "the %s %s: %s",
                   parameter->kind == PARAMETER_QUERY ? "query parameter" : "path's value for",
                   string_text(&self->json).data, status_message(&cause).data);
    status_fini(&cause);
}

bool encode_parameters(struct encoder *encoder, const struct proto_message *type) {
    struct parameter_encoder self; /* Set field by field, to avoid zeroing its scratch space. */
    self.encoder = encoder;
    self.json = (struct string){0};
    scratch_init(&self.given, sizeof(struct given));
    *(struct given *)scratch_push(&self.given, 1) = (struct given){0};
    encoder->is_in_parameter = true;

    bool is_valid = true;
    struct parameter parameter;
    struct wire_reader reader = {.rest = encoder->options.parameters};
    for (struct wire_field name, value;
         is_valid && wire_next(&reader, &name) && wire_next(&reader, &value);) {
        parameter.kind = (enum parameter_kind)name.number;
        parameter.name = name.bytes;
        parameter.value = value.bytes;
        is_valid = encode_parameter(&self, type, &parameter);
        if (!is_valid)
            blame(&self, &parameter);
    }
    string_fini(&self.json);
    scratch_fini(&self.given);
    return is_valid;
}
