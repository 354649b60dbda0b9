/* Converts JSON to wire bytes by recursive descent. Fields are written in their input order. */
#include "rpc/protobuf/field_numbers.h"
#include "rpc/protobuf/json/encoder.h"

#include <stdio.h>

enum { SEEN_NAME = 1, SEEN_VALUE_IN_SLOT = 2 };

/* The fields of google.protobuf.Value, by index. */
enum { VALUE_NULL, VALUE_NUMBER, VALUE_STRING, VALUE_BOOL, VALUE_STRUCT, VALUE_LIST };

static bool encode_message(struct encoder *encoder, const struct proto_message *type);

static bool check_output(struct encoder *encoder) {
    size_t size = encoder->out->length - encoder->start + encoder->prefixes.growth;
    return json_check_output(&encoder->error, encoder->out, size, encoder->options.max_size);
}

static bool enter_message(struct encoder *encoder) {
    return ++encoder->depth <= WIRE_MAX_DEPTH || JSON_FAIL_TOO_DEEP(&encoder->error);
}

bool encode_single(struct encoder *encoder, const struct proto_field *field) {
    if (!field->message)
        return encode_scalar(encoder, field, false);
    if (field->type == PROTO_GROUP) {
        wire_write_tag(encoder->out, field->number, WIRE_GROUP);
        if (!encode_message(encoder, field->message))
            return false;
        wire_write_tag(encoder->out, field->number, WIRE_GROUP_END);
        return true;
    }
    if (field->is_in_message_set) {
        wire_write_tag(encoder->out, MESSAGE_SET_ITEM, WIRE_GROUP);
        wire_add_varint(encoder->out, MESSAGE_SET_NUMBER, field->number);
    }
    size_t prefix = prefixes_open(&encoder->prefixes,
                                  field->is_in_message_set ? MESSAGE_SET_MESSAGE : field->number);
    if (!encode_message(encoder, field->message))
        return false;
    prefixes_close(&encoder->prefixes, prefix);
    if (field->is_in_message_set)
        wire_write_tag(encoder->out, MESSAGE_SET_ITEM, WIRE_GROUP_END);
    return true;
}

static bool may_skip_enum(const struct encoder *encoder, const struct proto_field *field) {
    return encoder->options.style.ignores_unknown && field->enumeration;
}

static bool encode_element(struct encoder *encoder, const struct proto_field *field) {
    bool is_skipped = false;
    if (may_skip_enum(encoder, field) && !skip_unknown_enum(encoder, field, &is_skipped))
        return false;
    return is_skipped ||
           (field->is_packed ? encode_packed(encoder, field) : encode_single(encoder, field));
}

static bool encode_array(struct encoder *encoder, const struct proto_field *field) {
    struct lexer *lexer = &encoder->lexer;
    if (!lexer_expect(lexer, '[', "an array"))
        return false;
    if (lexer_take(lexer, ']'))
        return true;
    size_t prefix = field->is_packed ? prefixes_open(&encoder->prefixes, field->number) : 0;
    size_t index = 0;
    do {
        if (!encode_element(encoder, field) || !check_output(encoder)) {
            json_error_in_element(&encoder->error, index);
            return false;
        }
        index++;
    } while (lexer_take(lexer, ','));
    if (field->is_packed)
        prefixes_close(&encoder->prefixes, prefix);
    return lexer_expect(lexer, ']', "',' or ']'");
}

/* Like skip_unknown_enum, for a map's key and value together. */
static bool skip_unknown_entry(struct encoder *encoder, const struct proto_field *value,
                               bool *is_skipped) {
    struct lexer *lexer = &encoder->lexer;
    const char *entry = lexer->at;
    struct text key;
    if (!lexer_string(lexer, "a key in double quotes", &key) || !lexer_expect(lexer, ':', "':'") ||
        !skip_unknown_enum(encoder, value, is_skipped))
        return false;
    if (!*is_skipped)
        lexer->at = entry;
    return json_check_progress(&encoder->error);
}

static bool encode_map(struct encoder *encoder, const struct proto_field *field) {
    struct lexer *lexer = &encoder->lexer;
    if (!lexer_expect(lexer, '{', "an object"))
        return false;
    if (lexer_take(lexer, '}'))
        return true;
    const struct proto_field *value = &field->message->fields[1];
    do {
        bool is_skipped = false;
        if (may_skip_enum(encoder, value) && !skip_unknown_entry(encoder, value, &is_skipped))
            return false;
        if (is_skipped)
            continue;
        size_t prefix = prefixes_open(&encoder->prefixes, field->number);
        if (!encode_map_key(encoder, &field->message->fields[0]))
            return false;
        struct text key = lexer_token(lexer);
        if (!lexer_expect(lexer, ':', "':'") || !encode_single(encoder, value) ||
            !check_output(encoder)) {
            json_error_in_entry(&encoder->error, key);
            return false;
        }
        prefixes_close(&encoder->prefixes, prefix);
    } while (lexer_take(lexer, ','));
    return lexer_expect(lexer, '}', "',' or '}'");
}

static bool encode_field(struct encoder *encoder, const struct proto_field *field) {
    if (field->is_repeated)
        return field->is_map ? encode_map(encoder, field) : encode_array(encoder, field);
    return field->message ? encode_single(encoder, field)
                          : encode_scalar(encoder, field, !field->has_presence);
}

/* Returns true if null is a value for this field. For other fields, null means unset. */
static bool can_hold_null(const struct proto_field *field) {
    return !field->is_repeated && ((field->message && field->message->well_known == PROTO_VALUE) ||
                                   (field->enumeration && field->enumeration->is_null_value));
}

/* Reads the colon and value after a field's name. `seen` is the offset of the object's flags. */
static bool encode_member(struct encoder *encoder, const struct proto_field *field, size_t index,
                          size_t seen) {
    struct lexer *lexer = &encoder->lexer;
    uint8_t *flags = scratch_at(&encoder->seen, seen);
    if (flags[index] & SEEN_NAME)
        return JSON_FAIL(&encoder->error, "the field is given twice");
    flags[index] |= SEEN_NAME;
    if (!lexer_expect(lexer, ':', "':'"))
        return false;
    if (lexer_peek(lexer) == 'n' && !can_hold_null(field) && lexer_take_word(lexer, TEXT("null")))
        return true;
    bool is_skipped = false;
    if (may_skip_enum(encoder, field) && !field->is_repeated &&
        !skip_unknown_enum(encoder, field, &is_skipped))
        return false;
    if (is_skipped)
        return true;
    if (flags[field->slot] & SEEN_VALUE_IN_SLOT)
        return JSON_FAIL(&encoder->error, "another field of the same oneof is already set");
    flags[field->slot] |= SEEN_VALUE_IN_SLOT;
    return encode_field(encoder, field);
}

/* Skips an Any's "@type" member, which the lookahead has already read at `type_url`. */
static bool skip_type_url(struct encoder *encoder, const char *type_url) {
    struct text url;
    if (!lexer_expect(&encoder->lexer, ':', "':'"))
        return false;
    if (encoder->lexer.at == type_url)
        return lexer_string(&encoder->lexer, "a type URL", &url);
    return JSON_FAIL(&encoder->error, "\"@type\" is given twice");
}

/* Skips the colon and value after a name. */
static bool skip_member(struct lexer *lexer) {
    return lexer_expect(lexer, ':', "':'") && type_finder_skip(lexer);
}

static bool on_unknown_member(struct encoder *encoder, const struct proto_message *type,
                              struct text name) {
    if (encoder->options.style.ignores_unknown) {
        encoder_note_ignored(encoder, type->full_name, name);
        return skip_member(&encoder->lexer);
    }
    struct text quoted = lexer_token(&encoder->lexer);
    unknowns_add_json_name(encoder->options.unknowns, name);
    return JSON_FAIL(&encoder->error, "%.*s has no field %.*s%s", TEXT_ARGS(type->full_name),
                     JSON_QUOTE(quoted));
}

/* `type_url` is NULL unless the object is an Any. `node` is zero unless parameters add to it. */
static bool encode_object(struct encoder *encoder, const struct proto_message *type,
                          const char *type_url, uint32_t node) {
    struct lexer *lexer = &encoder->lexer;
    if (!lexer_expect(lexer, '{', "an object"))
        return false;
    if (lexer_take(lexer, '}'))
        return true;
    size_t seen = encoder->seen.count;
    void *flags = scratch_push(&encoder->seen, type->field_count);
    if (!flags)
        return JSON_FAIL_NO_MEMORY(&encoder->error);
    memset(flags, 0, type->field_count);
    do {
        struct text name;
        if (!lexer_string(lexer, "a field name in double quotes", &name))
            return false;
        if (type_url && text_equals(name, TEXT("@type"))) {
            if (!skip_type_url(encoder, type_url))
                return false;
            continue;
        }
        struct text quoted = lexer_token(lexer);
        const struct proto_field *field = proto_field_by_name(type, name);
        if (!field || (node && parameters_override(encoder, node, field))) {
            if (!(field ? skip_member(lexer) : on_unknown_member(encoder, type, name)))
                return false;
            continue;
        }
        if (!encode_member(encoder, field, (size_t)(field - type->fields), seen)) {
            json_error_in_field(&encoder->error, (struct text){quoted.data + 1, quoted.length - 2});
            return false;
        }
        encoder->next_node = 0; /* A null does not use it. */
    } while (lexer_take(lexer, ','));
    encoder->seen.count = seen;
    return lexer_expect(lexer, '}', "',' or '}'");
}

/* An Any that holds a well-known type has that type's JSON form under "value". */
static bool encode_any_well_known(struct encoder *encoder, const struct proto_message *type,
                                  const char *type_url) {
    struct lexer *lexer = &encoder->lexer;
    bool has_value = false;
    if (!lexer_expect(lexer, '{', "an object"))
        return false;
    do {
        struct text name;
        if (!lexer_string(lexer, "a field name in double quotes", &name))
            return false;
        if (text_equals(name, TEXT("@type"))) {
            if (!skip_type_url(encoder, type_url))
                return false;
        } else if (encoder->options.style.ignores_unknown && !text_equals(name, TEXT("value"))) {
            if (!on_unknown_member(encoder, type, name))
                return false;
        } else if (has_value || !text_equals(name, TEXT("value"))) {
            return JSON_FAIL(&encoder->error, "an Any of %.*s has only \"@type\" and one \"value\"",
                             TEXT_ARGS(type->full_name));
        } else if (!lexer_expect(lexer, ':', "':'") || !encode_message(encoder, type)) {
            json_error_in_field(&encoder->error, TEXT("value"));
            return false;
        } else {
            has_value = true;
        }
    } while (lexer_take(lexer, ','));
    return lexer_expect(lexer, '}', "',' or '}'");
}

/* Reads ahead at `type_url`, and writes the URL. Sets `*type` to NULL if the Any is skipped. */
static bool encode_type_url(struct encoder *encoder, const char *type_url,
                            const struct proto_message **type) {
    struct lexer *lexer = &encoder->lexer;
    const char *object = lexer->at;
    struct text url;
    lexer->at = type_url;
    if (!lexer_string(lexer, "a type URL", &url))
        return false;
    *type = proto_pool_any_type(encoder->options.any_types, url);
    if (!*type && !unknowns_add_type_url(encoder->options.unknowns, url))
        return JSON_FAIL(&encoder->error,
                         "\"@type\" is %.*s%s, which is not the URL of a known type",
                         JSON_QUOTE(lexer_token(lexer)));
    wire_add_bytes(encoder->out, ANY_TYPE_URL, url);
    lexer->at = object;
    return true;
}

static bool encode_any(struct encoder *encoder) {
    struct lexer *lexer = &encoder->lexer;
    const char *type_url;
    if (lexer_peek(lexer) != '{')
        return lexer_fail_expecting(lexer, "an object");
    if (!type_finder_find(&encoder->type_finder, lexer, &type_url))
        return false;
    if (!type_url) {
        if (lexer_take(lexer, '{') && lexer_take(lexer, '}'))
            return true;
        return JSON_FAIL(&encoder->error, "an Any needs a \"@type\"");
    }
    const struct proto_message *type;
    if (!encode_type_url(encoder, type_url, &type))
        return false;
    encoder->has_skipped |= !type;
    if (!type)
        return type_finder_skip(lexer);
    size_t before = encoder->out->length, prefix = prefixes_open(&encoder->prefixes, ANY_VALUE);
    if (type->well_known) {
        if (!encode_any_well_known(encoder, type, type_url))
            return false;
    } else {
        if (!enter_message(encoder) || !encode_object(encoder, type, type_url, 0))
            return false;
        encoder->depth--;
    }
    if (prefixes_close(&encoder->prefixes, prefix) == 0)
        output_rewind(encoder->out, before);
    return true;
}

static bool encode_value(struct encoder *encoder, const struct proto_message *type) {
    char c = lexer_peek(&encoder->lexer);
    int kind = c == '{'                             ? VALUE_STRUCT
               : c == '['                           ? VALUE_LIST
               : c == '"'                           ? VALUE_STRING
               : c == 't' || c == 'f'               ? VALUE_BOOL
               : c == '-' || (c >= '0' && c <= '9') ? VALUE_NUMBER
                                                    : VALUE_NULL;
    if (kind != VALUE_NULL)
        return encode_single(encoder, &type->fields[kind]);
    wire_add_varint(encoder->out, type->fields[kind].number, 0);
    return lexer_take_word(&encoder->lexer, TEXT("null")) ||
           lexer_fail_expecting(&encoder->lexer, "a value");
}

static bool encode_contents(struct encoder *encoder, const struct proto_message *type) {
    switch (type->well_known) {
    case PROTO_ANY:
        return encode_any(encoder);
    case PROTO_DURATION:
    case PROTO_TIMESTAMP:
        return encode_time(encoder, type->well_known);
    case PROTO_FIELD_MASK:
        return encode_field_mask(encoder);
    case PROTO_VALUE:
        return encode_value(encoder, type);
    case PROTO_WRAPPER:
        return encode_field(encoder, &type->fields[0]);
    case PROTO_ORDINARY:
        break;
    }
    uint32_t node = encoder->next_node;
    encoder->next_node = 0;
    return encode_object(encoder, type, NULL, node) && (!node || parameters_write(encoder, node));
}

static bool encode_message(struct encoder *encoder, const struct proto_message *type) {
    if (!enter_message(encoder) || !encode_contents(encoder, type))
        return false;
    encoder->depth--;
    return check_output(encoder);
}

static bool encode_root(struct encoder *encoder, const struct proto_message *type) {
    bool has_parameters = encoder->parameters.count > 0;
    if (!encoder->options.field) {
        encoder->next_node = has_parameters && !type->well_known ? PARAMETER_ROOT : 0;
        return encode_message(encoder, type);
    }
    const struct proto_field *field = proto_field_by_number(type, encoder->options.field);
    if (!field)
        return JSON_FAIL_NO_FIELD(&encoder->error, type, encoder->options.field);
    if (has_parameters && parameters_override(encoder, PARAMETER_ROOT, field))
        return type_finder_skip(&encoder->lexer);
    encoder->depth++;
    return (!can_hold_null(field) && lexer_take_word(&encoder->lexer, TEXT("null"))) ||
           encode_field(encoder, field);
}

static bool encode_document(struct encoder *encoder, const struct proto_message *type) {
    struct lexer *lexer = &encoder->lexer;
    bool has_parameters = encoder->options.parameters.length > 0;
    if (!lexer_check_encoding(lexer) || (has_parameters && !parameters_read(encoder, type)))
        return false;
    lexer_peek(lexer);
    if (lexer->at < lexer->end && !encode_root(encoder, type))
        return false;
    lexer_peek(lexer);
    if (lexer->at < lexer->end)
        return lexer_fail_expecting(lexer, "the end of the input");
    if (encoder->has_skipped)
        return JSON_FAIL_UNKNOWN_ANY(&encoder->error);
    encoder->depth = 1;
    encoder->next_node = 0;
    if (has_parameters && !parameters_write(encoder, PARAMETER_ROOT))
        return false;
    if (encoder->prefixes.growth)
        prefixes_widen(&encoder->prefixes);
    encoder->prefixes.growth = 0;
    return check_output(encoder);
}

static struct status take_failure(struct encoder *encoder, const char *json) {
    size_t line = size_max(encoder->options.origin.line, 1);
    size_t column = size_max(encoder->options.origin.column, 1);
    if (encoder->error.status.code == RPC_CANCELLED)
        return json_error_take(&encoder->error, "");
    if (encoder->is_in_parameter)
        return status_take(&encoder->error.status);
    for (const char *at = json; at < encoder->lexer.token; at++) {
        line += *at == '\n';
        column = *at == '\n' ? 1 : column + json_starts_character(*at);
    }
    char place[64] = "";
    if (!encoder->options.numbers_were_doubles)
        snprintf(place, sizeof place, "line %zu, column %zu", line, column);
    return json_error_take(&encoder->error, place);
}

struct status protobuf_from_json(const struct proto_message *type, struct text json,
                                 struct json_options options, struct string *wire) {
    const char *start = json.data ? json.data : "", *end = start + json.length;
    while (text_starts_with((struct text){start, (size_t)(end - start)}, TEXT(UTF8_BOM)))
        start += sizeof UTF8_BOM - 1;

    struct encoder encoder; /* Set field by field, to avoid zeroing its scratch space. */
    encoder.options = json_options_with_defaults(options, type);
    encoder.lexer = (struct lexer){.at = start, .end = end, .error = &encoder.error};
    encoder.out = wire;
    encoder.start = wire->length;
    encoder.depth = 0;
    encoder.has_skipped = false;
    parameters_init(&encoder);
    prefixes_init(&encoder.prefixes, wire);
    type_finder_init(&encoder.type_finder, start);
    scratch_init(&encoder.seen, 1);
    json_error_init(&encoder.error, options.progress);

    struct status status = {0};
    if (!encode_document(&encoder, type)) {
        status = take_failure(&encoder, start);
        output_rewind(wire, encoder.start);
    }
    scratch_fini(&encoder.seen);
    scratch_fini(&encoder.parameters);
    type_finder_fini(&encoder.type_finder);
    prefixes_fini(&encoder.prefixes);
    string_fini(&encoder.lexer.unescaped);
    return status;
}
