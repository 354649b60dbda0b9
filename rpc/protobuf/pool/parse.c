/* Parses a file's definitions into the pool's symbols, with the checks that need no other file. */
#include "rpc/protobuf/pool/features.h"
#include "rpc/protobuf/pool/record.h"

#include <stdlib.h>

/* Field numbers in descriptor.proto. Every descriptor has its name in field 1. */
enum { NAME = 1 };
enum { MESSAGE_FIELD = 2, MESSAGE_NESTED, MESSAGE_ENUM, MESSAGE_EXTENSION_RANGE };
enum { MESSAGE_EXTENSION = 6, MESSAGE_OPTIONS, MESSAGE_ONEOF, ONEOF_OPTIONS = 2 };
enum { OPTION_MESSAGE_SET = 1, OPTION_MAP_ENTRY = 7, OPTION_PACKED = 2 };
enum { FIELD_EXTENDEE = 2, FIELD_NUMBER, FIELD_LABEL, FIELD_TYPE, FIELD_TYPE_NAME };
enum { FIELD_OPTIONS = 8, FIELD_ONEOF, FIELD_JSON_NAME, LABEL_REPEATED = 3 };
enum { ENUM_VALUE = 2, ENUM_OPTIONS, VALUE_NUMBER = 2, SERVICE_METHOD = 2 };
enum { METHOD_INPUT = 2, METHOD_OUTPUT, METHOD_OPTIONS };
enum { METHOD_CLIENT_STREAMING = 5, METHOD_SERVER_STREAMING };
enum { OPTION_IDEMPOTENCY_LEVEL = 34, NO_SIDE_EFFECTS = 1 };

/* What an element inherits from its enclosing file, message or oneof. */
struct scope {
    struct text name;
    struct features features;
};

typedef bool parse_function(struct parser *parser, struct scope scope, const struct record *record);

static bool parse_each(struct parser *parser, struct scope scope, const struct record *parent,
                       uint32_t number, parse_function *parse) {
    struct wire_reader reader = {.rest = parent->serialized};
    struct record record;
    for (struct text text; wire_next_bytes(&reader, number, &text);)
        if (!record_read(parser, text, &record) || !parse(parser, scope, &record))
            return false;
    return true;
}

static struct symbol *add_symbol(struct parser *parser, struct text scope,
                                 const struct record *record, enum symbol_kind kind) {
    struct proto_pool *pool = parser->pool;
    struct text name = record->at[NAME].text;
    if (!record_check_name(parser, name, false))
        return NULL;
    if (scope.length)
        name = pool_concatenate(pool, (struct text[]){scope, TEXT("."), name}, 3);
    struct symbol *symbol = pool_allocate(pool, 1, sizeof *symbol);
    if (!symbol || !name.data || !record_check_name(parser, name, true))
        return NULL;
    struct symbol *other = name_table_find(&pool->symbols, name);
    bool is_conflict = other && other->file->version == pool->version &&
                       !text_equals(other->serialized, record->serialized);
    if (is_conflict || (other && other->file == parser->file)) {
        pool_fail(pool, parser->file, "%.*s is already defined in %.*s", TEXT_ARGS(name),
                  TEXT_ARGS(other->file->name));
        if (other->file == parser->file)
            return NULL;
        other->problem = pool->problem; /* Neither definition can be preferred. */
    }
    if (!other && !name_table_add(&pool->symbols, name, symbol)) {
        pool_fail_memory(pool);
        return NULL;
    }
    *symbol = (struct symbol){.kind = kind,
                              .full_name = name,
                              .file = parser->file,
                              .serialized = record->serialized,
                              .first = other};
    *pool->symbols_end = symbol;
    pool->symbols_end = &symbol->next;
    return symbol;
}

/* Sorts structs whose first member is the name. Fails if two have the same name. */
static bool sort_by_name(struct parser *parser, const struct symbol *owner, void *items,
                         size_t count, size_t size) {
    qsort(items, count, size, proto_named_compare);
    for (size_t i = 1; i < count; i++) {
        const void *previous = (char *)items + (i - 1) * size, *item = (char *)items + i * size;
        if (proto_named_compare(previous, item) == 0)
            return pool_fail(parser->pool, parser->file, "%.*s has two members named %.*s",
                             TEXT_ARGS(owner->full_name), TEXT_ARGS(*(const struct text *)item));
    }
    return true;
}

static struct text camel_case(struct proto_pool *pool, struct text name) {
    char camel[POOL_MAX_NAME_LENGTH];
    size_t length = 0;
    for (size_t i = 0; i < name.length; i++) {
        char c = name.data[i];
        if (i && name.data[i - 1] == '_' && c >= 'a' && c <= 'z')
            c = (char)(c - 'a' + 'A');
        if (c != '_')
            camel[length++] = c;
    }
    return pool_concatenate(pool, &(struct text){camel, length}, 1);
}

static bool add_type_name(struct parser *parser, struct text name) {
    if (!record_check_name(parser, name, true))
        return false;
    if (!text_starts_with(name, TEXT(".")))
        return true;
    struct text *entry = scratch_push(&parser->pool->type_names, 1);
    if (entry)
        *entry = text_after(name, 1);
    return entry || pool_fail_memory(parser->pool);
}

static bool parse_field(struct parser *parser, struct scope scope, const struct record *record,
                        const struct scope *oneofs, size_t oneof_count, struct proto_field *field) {
    struct text name = record->at[NAME].text, json_name = record->at[FIELD_JSON_NAME].text;
    struct text type_name = record->at[FIELD_TYPE_NAME].text;
    uint64_t number = record->at[FIELD_NUMBER].number, type = record->at[FIELD_TYPE].number;
    uint64_t oneof = record->at[FIELD_ONEOF].number;
    bool is_in_oneof = record->at[FIELD_ONEOF].has_number;
    bool is_repeated = record->at[FIELD_LABEL].number == LABEL_REPEATED;
    struct record options;
    if (!record_check_name(parser, name, false) || !add_type_name(parser, type_name) ||
        !record_read(parser, record->at[FIELD_OPTIONS].text, &options))
        return false;

    const char *problem = NULL;
    if (number == 0 || number > WIRE_MAX_FIELD_NUMBER)
        problem = "its number is out of range";
    else if (type > PROTO_SINT64 || (type == 0 && !type_name.length))
        problem = "it has no valid type";
    else if (is_in_oneof && (oneof >= size_min(oneof_count, POOL_MAX_FIELDS) || is_repeated))
        problem = "it is repeated in a oneof, or its oneof does not exist";
    else if (!record_is_printable(json_name))
        problem = "its json_name is too long, or is not text";
    if (problem)
        return pool_fail(parser->pool, parser->file, "%.*s.%.*s: %s", TEXT_ARGS(scope.name),
                         TEXT_ARGS(name), problem);

    struct scope parent = is_in_oneof ? oneofs[oneof] : scope;
    struct features features =
        features_inherit(parent.features, options.serialized, FEATURES_OF_FIELD);
    *field = (struct proto_field){
        .number = (uint32_t)number,
        .type = (enum proto_type)type,
        .is_repeated = is_repeated,
        .is_packed = options.at[OPTION_PACKED].has_number ? options.at[OPTION_PACKED].number != 0
                                                          : features.is_packed,
        /* A proto3 `optional` field is the only member of a oneof. */
        .has_presence = !is_repeated && (is_in_oneof || features.has_presence),
        .verifies_utf8 = features.verifies_utf8,
        .file = parser->file,
        .name = name,
        .type_name = type_name,
        .oneof = is_in_oneof ? (uint32_t)oneof + 1 : 0,
        .oneof_name = parent.name,
        .is_delimited = features.is_delimited,
    };
    return pool_set_json_name(parser->pool, field,
                              json_name.length ? json_name : camel_case(parser->pool, name));
}

static bool parse_extension(struct parser *parser, struct scope scope,
                            const struct record *record) {
    struct symbol *symbol = add_symbol(parser, scope.name, record, SYMBOL_EXTENSION);
    if (!symbol || !parse_field(parser, scope, record, NULL, 0, &symbol->extension.field))
        return false;
    struct proto_field *field = &symbol->extension.field;
    field->is_extension = true;
    field->has_presence = !field->is_repeated;
    field->name =
        pool_concatenate(parser->pool, (struct text[]){TEXT("["), symbol->full_name, TEXT("]")}, 3);
    symbol->extension.extendee_name = record->at[FIELD_EXTENDEE].text;
    return field->name.data && pool_set_json_name(parser->pool, field, field->name) &&
           record_check_name(parser, symbol->extension.extendee_name, true);
}

int pool_compare_enum_numbers(const void *left, const void *right) {
    const struct proto_enum_value *a = left, *b = right;
    if (a->number != b->number)
        return a->number < b->number ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

static bool parse_enum(struct parser *parser, struct scope scope, const struct record *record) {
    size_t count = record->at[ENUM_VALUE].text_count;
    struct symbol *symbol = add_symbol(parser, scope.name, record, SYMBOL_ENUM);
    struct proto_enum_value *values = pool_allocate(parser->pool, 2 * count, sizeof *values);
    if (!symbol || !values)
        return false;
    struct wire_reader reader = {.rest = record->serialized};
    struct text text;
    for (uint32_t i = 0; wire_next_bytes(&reader, ENUM_VALUE, &text); i++) {
        struct record value;
        if (!record_read(parser, text, &value) ||
            !record_check_name(parser, value.at[NAME].text, false))
            return false;
        values[i] = values[count + i] = (struct proto_enum_value){
            value.at[NAME].text, (int32_t)value.at[VALUE_NUMBER].number, i};
    }
    struct features features =
        features_inherit(scope.features, record->at[ENUM_OPTIONS].text, FEATURES_OF_ENUM);
    symbol->enumeration = (struct proto_enum){
        .full_name = symbol->full_name,
        .file = parser->file,
        .by_number = values,
        .by_name = values + count,
        .value_count = count,
        .is_closed = features.is_enum_closed,
        .is_null_value = text_equals(symbol->full_name, TEXT("google.protobuf.NullValue")),
    };
    qsort(values, count, sizeof *values, pool_compare_enum_numbers);
    return sort_by_name(parser, symbol, values + count, count, sizeof *values);
}

/* Returns the scope of each oneof, or NULL after a failure. */
static struct scope *parse_oneofs(struct parser *parser, struct scope scope,
                                  const struct record *message) {
    struct scope *oneofs =
        pool_allocate(parser->pool, message->at[MESSAGE_ONEOF].text_count, sizeof *oneofs);
    struct wire_reader reader = {.rest = message->serialized};
    struct text text;
    for (size_t i = 0; oneofs && wire_next_bytes(&reader, MESSAGE_ONEOF, &text); i++) {
        struct record oneof;
        if (!record_read(parser, text, &oneof))
            return NULL;
        oneofs[i] = (struct scope){
            oneof.at[NAME].text.data ? oneof.at[NAME].text : TEXT(""),
            features_inherit(scope.features, oneof.at[ONEOF_OPTIONS].text, FEATURES_OF_ONEOF)};
    }
    return oneofs;
}

static bool parse_message(struct parser *parser, struct scope scope, const struct record *record) {
    size_t count = record->at[MESSAGE_FIELD].text_count;
    struct record part;
    struct symbol *symbol = add_symbol(parser, scope.name, record, SYMBOL_MESSAGE);
    if (!symbol || !record_read(parser, record->at[MESSAGE_OPTIONS].text, &part))
        return false;
    struct scope inside = {symbol->full_name,
                           features_inherit(scope.features, part.serialized, FEATURES_OF_MESSAGE)};
    struct proto_field *field = pool_allocate(parser->pool, count, sizeof *field);
    const struct scope *oneofs = field ? parse_oneofs(parser, inside, record) : NULL;
    if (!oneofs)
        return false;
    symbol->message = (struct proto_message){
        .full_name = symbol->full_name,
        .file = parser->file,
        .fields = field,
        .field_count = count,
        .is_map_entry = part.at[OPTION_MAP_ENTRY].number != 0,
        .is_extendable = record->at[MESSAGE_EXTENSION_RANGE].text_count > 0,
        .is_message_set = part.at[OPTION_MESSAGE_SET].number != 0,
    };
    struct wire_reader reader = {.rest = record->serialized};
    for (struct text text; wire_next_bytes(&reader, MESSAGE_FIELD, &text); field++)
        if (!record_read(parser, text, &part) ||
            !parse_field(parser, inside, &part, oneofs, record->at[MESSAGE_ONEOF].text_count,
                         field))
            return false;
    return parse_each(parser, inside, record, MESSAGE_NESTED, parse_message) &&
           parse_each(parser, inside, record, MESSAGE_ENUM, parse_enum) &&
           parse_each(parser, inside, record, MESSAGE_EXTENSION, parse_extension);
}

static bool has_no_side_effects(struct text options) {
    uint64_t level = 0;
    struct wire_reader reader = {.rest = options};
    for (struct wire_field field; wire_next(&reader, &field);)
        if (field.number == OPTION_IDEMPOTENCY_LEVEL && field.type == WIRE_VARINT)
            level = field.value;
    return level == NO_SIDE_EFFECTS;
}

static bool parse_method(struct parser *parser, const struct proto_service *service,
                         const struct record *record, struct proto_method *method) {
    *method = (struct proto_method){
        .name = record->at[NAME].text,
        .service = service,
        .is_client_streaming = record->at[METHOD_CLIENT_STREAMING].number != 0,
        .is_server_streaming = record->at[METHOD_SERVER_STREAMING].number != 0,
        .options = record->at[METHOD_OPTIONS].text,
        .position = (size_t)(method - service->methods),
        .has_no_side_effects = has_no_side_effects(record->at[METHOD_OPTIONS].text),
        .input_name = record->at[METHOD_INPUT].text,
        .output_name = record->at[METHOD_OUTPUT].text,
    };
    struct text parts[] = {TEXT("/"), service->full_name, TEXT("/"), method->name};
    method->path = pool_concatenate(parser->pool, parts, LENGTH(parts));
    return method->path.data && record_check_name(parser, method->name, false) &&
           add_type_name(parser, method->input_name) && add_type_name(parser, method->output_name);
}

static bool parse_service(struct parser *parser, struct scope scope, const struct record *record) {
    size_t count = record->at[SERVICE_METHOD].text_count;
    struct symbol *symbol = add_symbol(parser, scope.name, record, SYMBOL_SERVICE);
    struct proto_method *method = pool_allocate(parser->pool, count, sizeof *method);
    if (!symbol || !method)
        return false;
    struct symbol **listed = scratch_push(&parser->pool->services, 1);
    if (!listed)
        return pool_fail_memory(parser->pool);
    *listed = symbol;
    symbol->service = (struct proto_service){symbol->full_name, parser->file, method, count};
    struct wire_reader reader = {.rest = record->serialized};
    struct record part;
    for (struct text text; wire_next_bytes(&reader, SERVICE_METHOD, &text); method++)
        if (!record_read(parser, text, &part) ||
            !parse_method(parser, &symbol->service, &part, method))
            return false;
    return sort_by_name(parser, symbol, symbol->service.methods, count, sizeof *method);
}

bool parse_symbols(struct parser *parser, const struct record *file) {
    struct scope scope = {parser->file->package,
                          features_inherit(features_of_syntax(file->at[FILE_SYNTAX].text),
                                           file->at[FILE_OPTIONS].text, FEATURES_OF_FILE)};
    return parse_each(parser, scope, file, FILE_MESSAGE, parse_message) &&
           parse_each(parser, scope, file, FILE_ENUM, parse_enum) &&
           parse_each(parser, scope, file, FILE_SERVICE, parse_service) &&
           parse_each(parser, scope, file, FILE_EXTENSION, parse_extension);
}
