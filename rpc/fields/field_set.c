#include "rpc/fields/field.h"
#include "rpc/protobuf/scalar.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { SCALAR_TEXT_SIZE = 48 };

/* Paths. */

const char *field_path_problem(const char *path) {
    size_t depth = 0;
    if (strlen(path) > FIELD_PATH_LENGTH)
        return "a path has at most 120 characters";
    for (struct text rest = text_of(path); rest.data; depth++) {
        struct text name = text_split(&rest, '.');
        if (!name.length || !text_is_made_of(name, "_-"))
            return "write names of letters, digits, _ and -, joined by dots, as in user.id";
    }
    return depth > FIELD_PATH_DEPTH ? "a path has at most 8 names" : NULL;
}

/* A well-known type is excluded because its JSON does not follow its fields. */
static bool can_enter(const struct proto_field *field) {
    return field->type == PROTO_MESSAGE && !field->is_repeated && field->message &&
           field->message->well_known == PROTO_ORDINARY;
}

static bool can_read(const struct proto_field *field) {
    return !field->is_repeated && field->type != PROTO_MESSAGE && field->type != PROTO_GROUP &&
           scalar_traits[field->type].kind != SCALAR_REAL;
}

/* `type` may be NULL. Leaves no steps if it has no such field that can be read. */
static void plan_steps(struct field *field, const struct proto_message *type) {
    for (struct text rest = text_of(field->path); rest.data;) {
        struct text name = text_split(&rest, '.');
        const struct proto_field *descriptor = type ? proto_field_by_name(type, name) : NULL;
        if (type && !(descriptor && (rest.data ? can_enter : can_read)(descriptor))) {
            field->step_count = 0;
            field->is_doubtful = descriptor != NULL;
            return;
        }
        field->steps[field->step_count++] = (struct field_step){name, type, descriptor};
        type = descriptor ? descriptor->message : NULL;
    }
}

static void field_init(struct field *field, const char *path) {
    size_t length = strlen(path);
    CHECK(length <= FIELD_PATH_LENGTH);
    *field = (struct field){0};
    memcpy(field->path, path, length + 1);
}

const struct proto_field *field_path_resolve(const char *path, const struct proto_message *type) {
    struct field field;
    field_init(&field, path);
    plan_steps(&field, type);
    return field_descriptor(&field);
}

/* Values. Each is kept as text, in one spelling, so that all its encodings compare equal. */

static struct text spell_decimal(const struct decimal *number, struct text token,
                                 char storage[SCALAR_TEXT_SIZE]) {
    const char *sign = number->is_negative && (number->is_long || number->digits) ? "-" : "";
    uint64_t magnitude;
    if (decimal_is_whole(number) && decimal_to_magnitude(number, &magnitude))
        snprintf(storage, SCALAR_TEXT_SIZE, "%s%" PRIu64, sign, magnitude);
    else if (!number->is_long)
        snprintf(storage, SCALAR_TEXT_SIZE, "%s%" PRIu64 "e%" PRId64, sign, number->digits,
                 number->exponent);
    else
        return token;
    return text_of(storage);
}

static struct text spell_scalar(enum proto_type type, uint64_t value,
                                char storage[SCALAR_TEXT_SIZE]) {
    if (type == PROTO_BOOL)
        return value ? TEXT("true") : TEXT("false");
    if (scalar_traits[type].kind == SCALAR_UNSIGNED || value <= INT64_MAX)
        return text_from_number(value, storage);
    snprintf(storage, SCALAR_TEXT_SIZE, "%" PRId64, (int64_t)value);
    return text_of(storage);
}

static bool read_decimal(struct text text, struct decimal *number) {
    return text.length && decimal_read(text, number) == text.length;
}

bool field_parse_scalar(const struct proto_field *descriptor, struct text text, uint64_t *value) {
    if (descriptor->type == PROTO_BOOL) {
        *value = text_equals(text, TEXT("true"));
        return *value || text_equals(text, TEXT("false"));
    }
    struct decimal number;
    uint64_t magnitude;
    if (read_decimal(text, &number))
        return decimal_is_whole(&number) && decimal_to_magnitude(&number, &magnitude) &&
               scalar_from_integer(descriptor->type, number.is_negative, magnitude, value);
    const struct proto_enum_value *named =
        descriptor->enumeration ? proto_enum_by_name(descriptor->enumeration, text) : NULL;
    *value = named ? (uint64_t)(int64_t)named->number : 0;
    return named != NULL;
}

bool field_can_equal(const struct proto_field *field, struct text text) {
    uint64_t value;
    return !scalar_is_packable(field->type) || field_parse_scalar(field, text, &value);
}

void field_store_text(struct field *field, struct text text) {
    const struct proto_field *descriptor = field_descriptor(field);
    field->is_present = true;
    field->is_implicit = descriptor && !descriptor->has_presence && !text.length;
    field->hash = text_hash(text);
    field->length = size_min(text.length, sizeof field->text);
    memcpy(field->text, text.data, field->length);
}

void field_store_decimal(struct field *field, const struct decimal *number, struct text token) {
    char storage[SCALAR_TEXT_SIZE];
    field_store_text(field, spell_decimal(number, token, storage));
    field->is_number = true;
}

void field_store_scalar(struct field *field, uint64_t value) {
    char storage[SCALAR_TEXT_SIZE];
    field_store_text(field, spell_scalar(field_descriptor(field)->type, value, storage));
    field->is_implicit = !field_descriptor(field)->has_presence && !value;
}

/* Reading. */

void fields_enter_object(struct field_set *set, size_t depth) {
    FIELDS_EACH (field, set)
        field->has_parent |= field->depth == depth && field->step_count == depth + 1;
}

void fields_leave_member(struct field_set *set, size_t depth) {
    FIELDS_EACH (field, set)
        field->depth = size_min(field->depth, depth);
}

bool field_see(struct field *field, size_t depth, struct json_error *error) {
    struct text name = field->steps[depth].name;
    struct text path = {field->path, (size_t)(name.data - field->path) + name.length};
    if (field->seen & 1U << depth)
        return JSON_FAIL_AS(error, RPC_ALREADY_EXISTS,
                            "the request gives the field %.*s twice, perhaps in two spellings; "
                            "send it once",
                            TEXT_ARGS(path));
    field->seen |= 1U << depth;
    return true;
}

static void store_implicit_zero(struct field *field) {
    const struct proto_field *descriptor = field_descriptor(field);
    if (!descriptor || descriptor->has_presence || !field->has_parent || field->is_present)
        return;
    if (scalar_is_packable(descriptor->type))
        field_store_scalar(field, 0);
    else
        field_store_text(field, TEXT(""));
}

struct status field_set_read(struct field_set *set, struct message_view message,
                             struct json_progress *progress) {
    CHECK(message.is_json || message.type);
    struct json_error error;
    json_error_init(&error, progress);
    FIELDS_EACH (field, set)
        plan_steps(field, message.type);
    if ((message.is_json ? fields_read_json : fields_read_protobuf)(set, message.bytes, &error)) {
        FIELDS_EACH (field, set)
            store_implicit_zero(field);
    } else if (error.status.code == RPC_INVALID_ARGUMENT) {
        set->problem = message.is_json ? "it is not one JSON object" : "it is not valid protobuf";
        status_fini(&error.status);
        return (struct status){0};
    } else if (error.status.code == RPC_ALREADY_EXISTS) {
        error.status.code = RPC_INVALID_ARGUMENT;
    }
    return error.status;
}

/* The set. */

static const struct field *find(const struct field_set *set, const char *path) {
    FIELDS_EACH (field, set)
        if (strcmp(field->path, path) == 0)
            return field;
    return NULL;
}

static const struct field *find_present(const struct field_set *set, const char *path) {
    const struct field *field = find(set, path);
    return field && field->is_present && !set->problem ? field : NULL;
}

bool field_set_add(struct field_set *set, const char *path) {
    if (find(set, path))
        return true;
    struct field *grown = realloc(set->at, (set->count + 1) * sizeof *grown);
    if (!grown)
        return false;
    set->at = grown;
    field_init(&set->at[set->count++], path);
    return true;
}

void field_set_reset(struct field_set *set) {
    *set = (struct field_set){.at = set->at, .count = set->count};
    FIELDS_EACH (field, set) {
        struct field earlier = *field;
        field_init(field, earlier.path);
    }
}

void field_set_fini(struct field_set *set) {
    free(set->at);
    *set = (struct field_set){0};
}

static struct text value_of(const struct field *field) {
    return (struct text){field->text, field->length};
}

static bool has_value(const struct field *field, struct text text) {
    const struct proto_field *descriptor = field_descriptor(field);
    char storage[SCALAR_TEXT_SIZE];
    struct decimal number;
    uint64_t value;
    if (descriptor && scalar_is_packable(descriptor->type))
        return field_parse_scalar(descriptor, text, &value) &&
               text_equals(value_of(field), spell_scalar(descriptor->type, value, storage));
    if (field->is_number && read_decimal(text, &number))
        text = spell_decimal(&number, text, storage);
    return text_equals(value_of(field), text);
}

bool field_set_equals(const struct field_set *set, const char *path, struct text text) {
    const struct field *field = find_present(set, path);
    return field && has_value(field, text);
}

/* Some servers trim a value, end it at a NUL, or look it up in any letter case. */
static bool resembles(const struct field *field, struct text text) {
    struct text value = {field->text, strnlen(field->text, field->length)};
    bool is_cut = value.length > FIELD_VALUE_LENGTH;
    while (value.length && (uint8_t)value.data[0] <= ' ')
        value = text_after(value, 1);
    if (is_cut && value.length < text.length)
        return text_equals_ignoring_case(value, (struct text){text.data, value.length});
    while (value.length && (uint8_t)value.data[value.length - 1] <= ' ')
        value.length--;
    return text_equals_ignoring_case(value, text);
}

static bool is_doubtful(const struct field_set *set, const struct field *field) {
    return !field || set->problem || set->is_doubtful || field->is_doubtful;
}

bool field_set_is_uncertain(const struct field_set *set, const char *path, struct text text) {
    const struct field *field = find(set, path);
    return is_doubtful(set, field) ||
           (field->is_present && !has_value(field, text) && resembles(field, text));
}

bool field_set_may_have(const struct field_set *set, const char *path) {
    const struct field *field = find(set, path);
    return is_doubtful(set, field) || (field->is_present && !field->is_implicit);
}

bool field_set_hash(const struct field_set *set, const char *path, uint64_t *hash) {
    const struct field *field = find_present(set, path);
    if (!field || field->is_implicit)
        return false;
    *hash = field->hash;
    return true;
}

void field_set_describe(const struct field_set *set, const char *path, struct string *out) {
    const struct field *field = find_present(set, path);
    if (set->problem)
        string_printf(out, "%s cannot be read from the request, because %s", path, set->problem);
    else if (field)
        string_printf(out, "%s is \"%.*s%s\"", path, JSON_QUOTE(value_of(field)));
    else
        string_printf(out, "the request has no value for %s", path);
}
