/* Reads FileDescriptorProtos into a pool's symbols, and checks what one file alone can show. */
#include "rpc/protobuf/field_numbers.h"
#include "rpc/protobuf/pool/state.h"

#include <stdlib.h>

/* Field numbers in descriptor.proto. Everything there has its name in field 1. */
enum { NAME = 1, SET_FILE = 1, LAST_NUMBER_OF_INTEREST = FILE_SYNTAX };
enum { MESSAGE_FIELD = 2, MESSAGE_MESSAGE, MESSAGE_ENUM, MESSAGE_EXTENSION = 6, MESSAGE_OPTIONS };
enum { MESSAGE_ONEOF = 8, OPTION_MAP_ENTRY = 7 };
enum { FIELD_EXTENDEE = 2, FIELD_NUMBER, FIELD_LABEL, FIELD_TYPE, FIELD_TYPE_NAME };
enum { FIELD_OPTIONS = 8, FIELD_ONEOF, FIELD_JSON_NAME, OPTION_PACKED = 2, LABEL_REPEATED = 3 };
enum { ENUM_VALUE = 2, VALUE_NUMBER = 2, SERVICE_METHOD = 2 };
enum { METHOD_INPUT = 2, METHOD_OUTPUT, METHOD_CLIENT_STREAMING = 5, METHOD_SERVER_STREAMING };

struct parser {
    struct proto_pool *pool;
    struct proto_file *file; /* NULL until its name is known. */
};

/* One descriptor message, with the last value of each field, and how often each appeared. */
struct record {
    struct text serialized;
    struct {
        struct text text;
        uint64_t number;
        size_t text_count;
        bool has_number;
    } at[LAST_NUMBER_OF_INTEREST + 1];
};

static bool read_record(struct parser *parser, struct text serialized, struct record *record) {
    *record = (struct record){.serialized = serialized};
    struct wire_reader reader = {.rest = serialized};
    for (struct wire_field field; wire_next(&reader, &field);) {
        if (field.number > LAST_NUMBER_OF_INTEREST)
            continue;
        if (field.type == WIRE_BYTES) {
            record->at[field.number].text = field.bytes;
            record->at[field.number].text_count++;
        } else if (field.type == WIRE_VARINT) {
            record->at[field.number].number = field.value;
            record->at[field.number].has_number = true;
        }
    }
    return !reader.error ||
           pool_fail(parser->pool, parser->file, "not a valid descriptor: %s", reader.error);
}

/* Steps through a repeated field of a message that read_record has accepted. */
static bool next_text(struct wire_reader *reader, uint32_t number, struct text *text) {
    for (struct wire_field field; wire_next(reader, &field);) {
        if (field.number == number && field.type == WIRE_BYTES) {
            *text = field.bytes;
            return true;
        }
    }
    return false;
}

typedef bool parse_function(struct parser *parser, struct text scope, const struct record *record);

static bool parse_each(struct parser *parser, struct text scope, const struct record *parent,
                       uint32_t number, parse_function *parse) {
    struct wire_reader reader = {.rest = parent->serialized};
    struct record record;
    for (struct text text; next_text(&reader, number, &text);)
        if (!read_record(parser, text, &record) || !parse(parser, scope, &record))
            return false;
    return true;
}

static bool is_printable(struct text text) {
    for (size_t i = 0, length; i < text.length; i += length) {
        length = text_character_length(text_after(text, i));
        if (!length || (uint8_t)text.data[i] < ' ')
            return false;
    }
    return text.length <= POOL_MAX_NAME_LENGTH;
}

/* Names reach error messages and JSON unescaped, so nothing odd may be in one. */
static bool check_name(struct parser *parser, struct text name, bool may_have_dots) {
    bool is_valid = name.length > 0 || may_have_dots;
    size_t parts = 1;
    for (size_t i = 0; i < name.length; i++) {
        char c = name.data[i];
        bool is_letter = (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
        is_valid &= is_letter || (c >= '0' && c <= '9') || c == '_' || (c == '.' && may_have_dots);
        parts += c == '.';
    }
    if (name.length > POOL_MAX_NAME_LENGTH || parts > POOL_MAX_NAME_PARTS)
        return pool_fail(parser->pool, parser->file, "a name has over %d bytes or %d parts",
                         POOL_MAX_NAME_LENGTH, POOL_MAX_NAME_PARTS);
    struct text shown = is_printable(name) ? name : TEXT("?");
    return is_valid ||
           pool_fail(parser->pool, parser->file, "\"%.*s\" is not a valid name", TEXT_ARGS(shown));
}

static struct symbol *add_symbol(struct parser *parser, struct text scope,
                                 const struct record *record, enum symbol_kind kind) {
    struct proto_pool *pool = parser->pool;
    struct text name = record->at[NAME].text;
    if (!check_name(parser, name, false))
        return NULL;
    if (scope.length)
        name = pool_concatenate(pool, (struct text[]){scope, TEXT("."), name}, 3);
    struct symbol *symbol = pool_allocate(pool, 1, sizeof *symbol);
    if (!symbol || !name.data || !check_name(parser, name, true))
        return NULL;
    const struct symbol *other = name_table_find(&pool->symbols, name);
    if (other) {
        pool_fail(pool, parser->file, "%.*s is already defined in %.*s", TEXT_ARGS(name),
                  TEXT_ARGS(other->file->name));
        return NULL;
    }
    if (!name_table_add(&pool->symbols, name, symbol)) {
        pool_fail_memory(pool);
        return NULL;
    }
    *symbol = (struct symbol){.kind = kind, .full_name = name, .file = parser->file};
    *pool->symbols_end = symbol;
    pool->symbols_end = &symbol->next;
    return symbol;
}

/* Sorts structures that begin with their name, which must be unique. */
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

static bool set_json_name(struct parser *parser, struct proto_field *field, struct text name) {
    struct string key = {0};
    field->json_name = name;
    string_add_json(&key, name);
    string_add(&key, TEXT(":"));
    struct text text = string_text(&key);
    bool is_whole = name.data && !key.is_broken;
    field->json_key = is_whole ? pool_concatenate(parser->pool, &text, 1) : (struct text){0};
    string_fini(&key);
    return field->json_key.data || pool_fail_memory(parser->pool);
}

static bool parse_field(struct parser *parser, struct text scope, const struct record *record,
                        size_t oneof_count, struct proto_field *field) {
    struct text name = record->at[NAME].text, json_name = record->at[FIELD_JSON_NAME].text;
    struct text type_name = record->at[FIELD_TYPE_NAME].text;
    uint64_t number = record->at[FIELD_NUMBER].number, type = record->at[FIELD_TYPE].number;
    uint64_t oneof = record->at[FIELD_ONEOF].number;
    bool is_in_oneof = record->at[FIELD_ONEOF].has_number;
    bool is_repeated = record->at[FIELD_LABEL].number == LABEL_REPEATED;
    struct record options;
    if (!check_name(parser, name, false) || !check_name(parser, type_name, true) ||
        !read_record(parser, record->at[FIELD_OPTIONS].text, &options))
        return false;

    const char *problem = NULL;
    if (number == 0 || number > WIRE_MAX_FIELD_NUMBER)
        problem = "its number is out of range";
    else if (type > PROTO_SINT64 || (type == 0 && !type_name.length))
        problem = "it has no valid type";
    else if (is_in_oneof && (oneof >= size_min(oneof_count, POOL_MAX_FIELDS) || is_repeated))
        problem = "it is repeated in a oneof, or its oneof does not exist";
    else if (!is_printable(json_name))
        problem = "its json_name is too long, or is not text";
    if (problem)
        return pool_fail(parser->pool, parser->file, "%.*s.%.*s: %s", TEXT_ARGS(scope),
                         TEXT_ARGS(name), problem);

    bool is_proto3 = parser->file->is_proto3;
    *field = (struct proto_field){
        .number = (uint32_t)number,
        .type = (enum proto_type)type,
        .is_repeated = is_repeated,
        .is_packed = options.at[OPTION_PACKED].has_number ? options.at[OPTION_PACKED].number != 0
                                                          : is_proto3,
        /* A proto3 `optional` field is the only member of a oneof. */
        .has_presence = !is_repeated && (is_in_oneof || !is_proto3),
        .file = parser->file,
        .name = name,
        .type_name = type_name,
        .oneof = is_in_oneof ? (uint32_t)oneof + 1 : 0,
    };
    return set_json_name(parser, field,
                         json_name.length ? json_name : camel_case(parser->pool, name));
}

static bool parse_extension(struct parser *parser, struct text scope, const struct record *record) {
    struct symbol *symbol = add_symbol(parser, scope, record, SYMBOL_EXTENSION);
    if (!symbol || !parse_field(parser, scope, record, 0, &symbol->extension.field))
        return false;
    struct proto_field *field = &symbol->extension.field;
    field->is_extension = true;
    field->has_presence = !field->is_repeated;
    field->name =
        pool_concatenate(parser->pool, (struct text[]){TEXT("["), symbol->full_name, TEXT("]")}, 3);
    symbol->extension.extendee_name = record->at[FIELD_EXTENDEE].text;
    return field->name.data && set_json_name(parser, field, field->name) &&
           check_name(parser, symbol->extension.extendee_name, true);
}

static int compare_enum_numbers(const void *left, const void *right) {
    const struct proto_enum_value *a = left, *b = right;
    if (a->number != b->number)
        return a->number < b->number ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

static bool parse_enum(struct parser *parser, struct text scope, const struct record *record) {
    size_t count = record->at[ENUM_VALUE].text_count;
    struct symbol *symbol = add_symbol(parser, scope, record, SYMBOL_ENUM);
    struct proto_enum_value *values = pool_allocate(parser->pool, 2 * count, sizeof *values);
    if (!symbol || !values)
        return false;
    struct wire_reader reader = {.rest = record->serialized};
    struct text text;
    for (uint32_t i = 0; next_text(&reader, ENUM_VALUE, &text); i++) {
        struct record value;
        if (!read_record(parser, text, &value) || !check_name(parser, value.at[NAME].text, false))
            return false;
        values[i] = values[count + i] = (struct proto_enum_value){
            value.at[NAME].text, (int32_t)value.at[VALUE_NUMBER].number, i};
    }
    symbol->enumeration = (struct proto_enum){
        .full_name = symbol->full_name,
        .file = parser->file,
        .by_number = values,
        .by_name = values + count,
        .value_count = count,
        .is_null_value = text_equals(symbol->full_name, TEXT("google.protobuf.NullValue")),
    };
    qsort(values, count, sizeof *values, compare_enum_numbers);
    return sort_by_name(parser, symbol, values + count, count, sizeof *values);
}

static bool parse_message(struct parser *parser, struct text scope, const struct record *record) {
    size_t count = record->at[MESSAGE_FIELD].text_count;
    struct record part;
    struct symbol *symbol = add_symbol(parser, scope, record, SYMBOL_MESSAGE);
    if (!symbol || !read_record(parser, record->at[MESSAGE_OPTIONS].text, &part))
        return false;
    struct text name = symbol->full_name;
    struct proto_field *field = pool_allocate(parser->pool, count, sizeof *field);
    if (!field)
        return false;
    symbol->message = (struct proto_message){
        .full_name = name,
        .file = parser->file,
        .fields = field,
        .field_count = count,
        .is_map_entry = part.at[OPTION_MAP_ENTRY].number != 0,
    };
    struct wire_reader reader = {.rest = record->serialized};
    for (struct text text; next_text(&reader, MESSAGE_FIELD, &text); field++)
        if (!read_record(parser, text, &part) ||
            !parse_field(parser, name, &part, record->at[MESSAGE_ONEOF].text_count, field))
            return false;
    return parse_each(parser, name, record, MESSAGE_MESSAGE, parse_message) &&
           parse_each(parser, name, record, MESSAGE_ENUM, parse_enum) &&
           parse_each(parser, name, record, MESSAGE_EXTENSION, parse_extension);
}

static bool parse_method(struct parser *parser, const struct proto_service *service,
                         const struct record *record, struct proto_method *method) {
    *method = (struct proto_method){
        .name = record->at[NAME].text,
        .service = service,
        .is_client_streaming = record->at[METHOD_CLIENT_STREAMING].number != 0,
        .is_server_streaming = record->at[METHOD_SERVER_STREAMING].number != 0,
        .input_name = record->at[METHOD_INPUT].text,
        .output_name = record->at[METHOD_OUTPUT].text,
    };
    struct text parts[] = {TEXT("/"), service->full_name, TEXT("/"), method->name};
    method->path = pool_concatenate(parser->pool, parts, LENGTH(parts));
    return method->path.data && check_name(parser, method->name, false) &&
           check_name(parser, method->input_name, true) &&
           check_name(parser, method->output_name, true);
}

static bool parse_service(struct parser *parser, struct text scope, const struct record *record) {
    size_t count = record->at[SERVICE_METHOD].text_count;
    struct symbol *symbol = add_symbol(parser, scope, record, SYMBOL_SERVICE);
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
    for (struct text text; next_text(&reader, SERVICE_METHOD, &text); method++)
        if (!read_record(parser, text, &part) ||
            !parse_method(parser, &symbol->service, &part, method))
            return false;
    return sort_by_name(parser, symbol, symbol->service.methods, count, sizeof *method);
}

static bool parse_imports(struct parser *parser, const struct record *record) {
    struct proto_pool *pool = parser->pool;
    size_t count = record->at[FILE_IMPORT].text_count;
    struct text *name = pool_allocate(pool, count, sizeof *name);
    if (!name)
        return false;
    parser->file->imports = name;
    parser->file->import_count = count;
    struct wire_reader reader = {.rest = record->serialized};
    for (; next_text(&reader, FILE_IMPORT, name); name++) {
        if (!name->length || !is_printable(*name))
            return pool_fail(pool, parser->file, "an import has no valid name");
        if (name_table_find(&pool->imported, *name))
            continue;
        struct text *listed = scratch_push(&pool->imports, 1);
        if (!listed)
            return pool_fail_memory(pool);
        *listed = *name;
        if (!name_table_add(&pool->imported, *name, name))
            return pool_fail_memory(pool);
    }
    return true;
}

static bool parse_file(struct parser *parser, struct text unused, const struct record *borrowed) {
    struct proto_pool *pool = parser->pool;
    if (!borrowed->at[NAME].text.length || !is_printable(borrowed->at[NAME].text))
        return pool_fail(pool, NULL, "a file has no valid name");
    if (name_table_find(&pool->files, borrowed->at[NAME].text))
        return true;

    /* Read it again from the pool's own copy, which every name then points into. */
    struct text serialized = pool_concatenate(pool, &borrowed->serialized, 1);
    struct proto_file *file = pool_allocate(pool, 1, sizeof *file);
    struct record record;
    if (!serialized.data || !file || !read_record(parser, serialized, &record))
        return false;
    *file = (struct proto_file){
        .pool = pool,
        .name = record.at[NAME].text,
        .package = record.at[FILE_PACKAGE].text,
        .serialized = serialized,
        .index = pool->files.count,
        .is_proto3 = text_equals(record.at[FILE_SYNTAX].text, TEXT("proto3")),
    };
    if (!name_table_add(&pool->files, file->name, file))
        return pool_fail_memory(pool);
    struct parser inside = {pool, file};
    return check_name(&inside, file->package, true) && parse_imports(&inside, &record) &&
           parse_each(&inside, file->package, &record, FILE_MESSAGE, parse_message) &&
           parse_each(&inside, file->package, &record, FILE_ENUM, parse_enum) &&
           parse_each(&inside, file->package, &record, FILE_SERVICE, parse_service) &&
           parse_each(&inside, file->package, &record, FILE_EXTENSION, parse_extension);
}

struct status proto_pool_add_file(struct proto_pool *pool, struct text serialized) {
    CHECK(!pool->is_linked);
    struct parser parser = {.pool = pool};
    struct record file;
    if (!pool->failure.code && read_record(&parser, serialized, &file))
        parse_file(&parser, TEXT(""), &file);
    return status_copy(&pool->failure);
}

struct status proto_pool_add_set(struct proto_pool *pool, struct text serialized) {
    CHECK(!pool->is_linked);
    struct parser parser = {.pool = pool};
    struct record set;
    if (!pool->failure.code && read_record(&parser, serialized, &set))
        parse_each(&parser, TEXT(""), &set, SET_FILE, parse_file);
    return status_copy(&pool->failure);
}
