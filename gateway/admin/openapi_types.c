#include "gateway/admin/openapi_types.h"

#include "rpc/protobuf/scalar.h"

#include <stdio.h>

/* One type can have several forms: by upstream, and by the route's `proto_names`. */
struct component_key {
    const struct proto_message *message;
    const struct proto_enum *enumeration;
    uintptr_t uses_proto_names; /* As wide as the others, so that the key has no padding. */
};

struct component {
    struct component_key key;
    struct component *next;
    unsigned form_count; /* In the first component with a name: how many share that name. */
    char name[];
};

void openapi_types_fini(struct openapi_types *types) {
    name_table_fini(&types->by_key);
    name_table_fini(&types->by_name);
    arena_fini(&types->arena);
}

/* Later forms of a type are named NAME-2 and so on. Returns NULL when memory runs out. */
static struct component *component_new(struct openapi_types *types, struct component_key key,
                                       struct text full_name) {
    size_t size = full_name.length + NUMBER_TEXT_SIZE;
    struct component *first = name_table_find(&types->by_name, full_name);
    struct component *self = arena_allocate(&types->arena, 1, sizeof *self + size);
    if (!self)
        return NULL;
    self->key = key;
    self->form_count = 1;
    memcpy(self->name, full_name.data, full_name.length);
    if (first)
        snprintf(self->name + full_name.length, NUMBER_TEXT_SIZE, "-%u", ++first->form_count);
    if (!name_table_add(&types->by_key, (struct text){(char *)&self->key, sizeof key}, self) ||
        (!first && !name_table_add(&types->by_name, full_name, self)))
        return NULL;
    *(types->last ? &types->last->next : &types->first) = self;
    return types->last = self;
}

static void add_reference(struct openapi_types *types, struct component_key key,
                          struct text full_name, struct string *out) {
    struct component *known =
        name_table_find(&types->by_key, (struct text){(char *)&key, sizeof key});
    if (known || (known = component_new(types, key, full_name)))
        string_printf(out, "{\"$ref\":\"#/components/schemas/%s\"}", known->name);
    else
        out->is_broken = true;
}

void openapi_add_message(struct openapi_types *types, const struct proto_message *type,
                         struct string *out) {
    static const char *const well_known[] = {
        [PROTO_ANY] = "{\"type\":\"object\",\"properties\":{\"@type\":{\"type\":\"string\"}}}",
        [PROTO_DURATION] = "{\"type\":\"string\",\"pattern\":\"^-?[0-9]+([.][0-9]{1,9})?s$\"}",
        [PROTO_TIMESTAMP] = "{\"type\":\"string\",\"format\":\"date-time\"}",
        [PROTO_FIELD_MASK] = "{\"type\":\"string\",\"format\":\"field-mask\"}",
        [PROTO_VALUE] = "{\"description\":\"Any JSON value.\"}"};
    if (type->well_known == PROTO_WRAPPER)
        openapi_add_field(types, &type->fields[0], out);
    else if (type->well_known)
        string_add(out, text_of(well_known[type->well_known]));
    else
        add_reference(types, (struct component_key){type, NULL, types->uses_proto_names},
                      type->full_name, out);
}

static void add_number(enum proto_type type, struct string *out) {
    const struct scalar_traits *traits = &scalar_traits[type];
    bool is_signed = traits->kind == SCALAR_SIGNED;
    if (traits->kind == SCALAR_REAL)
        string_printf(out, "{\"type\":\"number\",\"format\":\"%s\"}", traits->name);
    else if (traits->is_32_bit)
        string_printf(out, "{\"type\":\"integer\",\"format\":%s}",
                      is_signed ? "\"int32\"" : "\"int64\",\"minimum\":0,\"maximum\":4294967295");
    else
        string_printf(out, "{\"type\":\"string\",\"format\":\"%s\"}",
                      is_signed ? "int64" : "uint64");
}

static void add_element(struct openapi_types *types, const struct proto_field *field,
                        struct string *out) {
    if (field->message)
        openapi_add_message(types, field->message, out);
    else if (field->enumeration && field->enumeration->is_null_value)
        string_add(out, TEXT("{\"type\":\"string\",\"nullable\":true,\"enum\":[null]}"));
    else if (field->enumeration)
        add_reference(types, (struct component_key){.enumeration = field->enumeration},
                      field->enumeration->full_name, out);
    else if (field->type == PROTO_STRING)
        string_add(out, TEXT("{\"type\":\"string\"}"));
    else if (field->type == PROTO_BYTES)
        string_add(out, TEXT("{\"type\":\"string\",\"format\":\"byte\"}"));
    else if (field->type == PROTO_BOOL)
        string_add(out, TEXT("{\"type\":\"boolean\"}"));
    else
        add_number(field->type, out);
}

void openapi_add_field(struct openapi_types *types, const struct proto_field *field,
                       struct string *out) {
    if (field->is_map)
        string_add(out, TEXT("{\"type\":\"object\",\"additionalProperties\":"));
    else if (field->is_repeated)
        string_add(out, TEXT("{\"type\":\"array\",\"items\":"));
    add_element(types, field->is_map ? &field->message->fields[1] : field, out);
    if (field->is_repeated)
        string_add(out, TEXT("}"));
}

static void define_message(struct openapi_types *types, const struct proto_message *type,
                           struct string *out) {
    string_add(out, TEXT("{\"type\":\"object\",\"properties\":{"));
    for (size_t i = 0; i < type->field_count; i++) {
        openapi_add_comma(out);
        string_add_json(out, openapi_field_name(types, &type->fields[i]));
        string_add(out, TEXT(":"));
        openapi_add_field(types, &type->fields[i], out);
    }
    string_add(out, TEXT("}}"));
}

static void define_enum(const struct proto_enum *type, struct string *out) {
    string_add(out, TEXT("{\"type\":\"string\""));
    for (size_t i = 0; i < type->value_count; i++) {
        string_add(out, i ? TEXT(",") : TEXT(",\"enum\":["));
        string_add_json(out, type->by_number[i].name);
    }
    string_add(out, type->value_count ? TEXT("]}") : TEXT("}"));
}

/* The list grows while it is walked, so nested types need no recursion. */
void openapi_add_components(struct openapi_types *types, struct string *out) {
    for (const struct component *at = types->first; at; at = at->next) {
        string_printf(out, ",\n\"%s\":", at->name);
        types->uses_proto_names = at->key.uses_proto_names;
        if (at->key.message)
            define_message(types, at->key.message, out);
        else
            define_enum(at->key.enumeration, out);
    }
}
