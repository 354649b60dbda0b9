/* Recognises the well-known types that have a special JSON form, by their names and fields. */
#include "rpc/protobuf/pool/state.h"
#include "rpc/protobuf/scalar.h"

#define GOOGLE "google.protobuf."

/* A shape lists the fields' types, from number 1 on. "|" joins the members of a oneof. */
static const struct {
    const char *name;
    enum proto_well_known kind;
    const char *shape;
} well_known_types[] = {
    {GOOGLE "Any", PROTO_ANY, "string, bytes"},
    {GOOGLE "Duration", PROTO_DURATION, "int64, int32"},
    {GOOGLE "Timestamp", PROTO_TIMESTAMP, "int64, int32"},
    {GOOGLE "FieldMask", PROTO_FIELD_MASK, "repeated string"},
    {GOOGLE "Value", PROTO_VALUE,
     GOOGLE "NullValue | double | string | bool | " GOOGLE "Struct | " GOOGLE "ListValue"},
    {GOOGLE "Struct", PROTO_WRAPPER, "map<string, " GOOGLE "Value>"},
    {GOOGLE "ListValue", PROTO_WRAPPER, "repeated " GOOGLE "Value"},
    {GOOGLE "DoubleValue", PROTO_WRAPPER, "double"},
    {GOOGLE "FloatValue", PROTO_WRAPPER, "float"},
    {GOOGLE "Int64Value", PROTO_WRAPPER, "int64"},
    {GOOGLE "UInt64Value", PROTO_WRAPPER, "uint64"},
    {GOOGLE "Int32Value", PROTO_WRAPPER, "int32"},
    {GOOGLE "UInt32Value", PROTO_WRAPPER, "uint32"},
    {GOOGLE "BoolValue", PROTO_WRAPPER, "bool"},
    {GOOGLE "StringValue", PROTO_WRAPPER, "string"},
    {GOOGLE "BytesValue", PROTO_WRAPPER, "bytes"},
};

static bool skip(struct text *shape, struct text expected) {
    if (!text_starts_with(*shape, expected))
        return false;
    *shape = text_after(*shape, expected.length);
    return true;
}

static bool skip_type(struct text *shape, const struct proto_field *field) {
    /* Only google.protobuf names match, so a message named "string" cannot pass as the scalar. */
    if (field->type == PROTO_MESSAGE || field->type == PROTO_ENUM) {
        struct text name =
            field->message ? field->message->full_name : field->enumeration->full_name;
        return text_starts_with(name, TEXT(GOOGLE)) && skip(shape, name);
    }
    return skip(shape, text_of(scalar_traits[field->type].name));
}

static bool skip_field(struct text *shape, const struct proto_field *field) {
    if (!field->is_map)
        return (!field->is_repeated || skip(shape, TEXT("repeated "))) && skip_type(shape, field);
    const struct proto_field *entry = field->message->fields;
    return skip(shape, TEXT("map<")) && skip_type(shape, &entry[0]) && skip(shape, TEXT(", ")) &&
           skip_type(shape, &entry[1]) && skip(shape, TEXT(">"));
}

static bool has_shape(const struct proto_message *message, struct text shape) {
    for (size_t i = 0; i < message->field_count; i++) {
        const struct proto_field *field = &message->fields[i];
        struct text separator = i == 0 ? TEXT("") : field->slot == i ? TEXT(", ") : TEXT(" | ");
        if (field->number != i + 1 || !skip(&shape, separator) || !skip_field(&shape, field))
            return false;
    }
    return shape.length == 0;
}

bool pool_mark_well_known(struct proto_pool *pool, struct symbol *symbol) {
    if (symbol->kind != SYMBOL_MESSAGE || !text_starts_with(symbol->full_name, TEXT(GOOGLE)))
        return true;
    for (size_t i = 0; i < LENGTH(well_known_types); i++) {
        if (!text_equals(symbol->full_name, text_of(well_known_types[i].name)))
            continue;
        if (!has_shape(&symbol->message, text_of(well_known_types[i].shape)))
            return pool_fail(pool, symbol->file, "%s must have the standard fields: %s",
                             well_known_types[i].name, well_known_types[i].shape);
        symbol->message.well_known = well_known_types[i].kind;
    }
    return true;
}
