/* Joins the versions of a symbol. The first version gains the members that only a later one has.
 * If the two give a name or a number different meanings, the first wins. */
#include "rpc/protobuf/pool/state.h"

#include <stdlib.h>

/* Returns a copy of an array, with room for `more` items. */
static void *copy_array(struct proto_pool *pool, const void *items, size_t count, size_t more,
                        size_t size) {
    void *larger = pool_allocate(pool, count + more, size);
    return larger && count ? memcpy(larger, items, count * size) : larger;
}

struct field_index {
    struct name_table by_name, by_number, by_oneof;
    uint32_t last_oneof;
};

static struct text key_of_number(const struct proto_field *field) {
    return (struct text){(const char *)&field->number, sizeof field->number};
}

static bool add_if_new(struct name_table *table, struct text key, struct proto_field *field) {
    return name_table_find(table, key) || name_table_add(table, key, field);
}

static bool index_field(struct field_index *index, struct proto_field *field) {
    index->last_oneof = (uint32_t)size_max(index->last_oneof, field->oneof);
    return add_if_new(&index->by_name, field->name, field) &&
           add_if_new(&index->by_name, field->json_name, field) &&
           add_if_new(&index->by_number, key_of_number(field), field) &&
           (!field->oneof || add_if_new(&index->by_oneof, field->oneof_name, field));
}

/* Adapts a later version's field to the first version. Returns false if the two conflict. */
static bool adapt_field(const struct field_index *index, struct proto_field *field) {
    if (name_table_find(&index->by_name, field->name) ||
        name_table_find(&index->by_name, field->json_name))
        return false;
    const struct proto_field *numbered = name_table_find(&index->by_number, key_of_number(field));
    if (numbered) {
        field->is_alias = true;
        return field->type == numbered->type && field->is_repeated == numbered->is_repeated;
    }
    if (field->oneof) {
        const struct proto_field *sibling = name_table_find(&index->by_oneof, field->oneof_name);
        field->oneof = sibling ? sibling->oneof : index->last_oneof + 1;
    }
    return true;
}

static bool join_messages(struct proto_pool *pool, struct proto_message *first,
                          const struct proto_message *later) {
    struct proto_field *fields =
        copy_array(pool, first->fields, first->field_count, later->field_count, sizeof *fields);
    if (!fields)
        return false;
    first->fields = fields;
    first->is_extendable |= later->is_extendable;
    struct field_index index = {0};
    bool has_memory = true;
    for (size_t i = 0; i < first->field_count && has_memory; i++)
        has_memory = index_field(&index, &fields[i]);
    for (size_t i = 0; i < later->field_count && has_memory; i++) {
        fields[first->field_count] = later->fields[i];
        if (adapt_field(&index, &fields[first->field_count]))
            has_memory = index_field(&index, &fields[first->field_count++]);
    }
    name_table_fini(&index.by_name);
    name_table_fini(&index.by_number);
    name_table_fini(&index.by_oneof);
    return has_memory || pool_fail_memory(pool);
}

static bool join_enums(struct proto_pool *pool, struct proto_enum *first,
                       const struct proto_enum *later) {
    size_t count = first->value_count, size = sizeof(struct proto_enum_value);
    struct proto_enum_value *by_name =
        copy_array(pool, first->by_name, count, later->value_count, size);
    if (!by_name)
        return false;
    uint32_t next_position = 0;
    for (size_t i = 0; i < count; i++)
        next_position = (uint32_t)size_max(next_position, by_name[i].position + 1);
    for (size_t i = 0; i < later->value_count; i++) {
        if (proto_enum_by_name(first, later->by_name[i].name))
            continue;
        by_name[count] = later->by_name[i];
        by_name[count++].position += next_position;
    }
    struct proto_enum_value *by_number = copy_array(pool, by_name, count, 0, size);
    if (!by_number)
        return false;
    qsort(by_name, count, size, proto_named_compare);
    qsort(by_number, count, size, pool_compare_enum_numbers);
    first->by_name = by_name;
    first->by_number = by_number;
    first->value_count = count;
    return true;
}

static bool join_services(struct proto_pool *pool, struct proto_service *first,
                          const struct proto_service *later) {
    size_t count = first->method_count;
    struct proto_method *methods =
        copy_array(pool, first->methods, count, later->method_count, sizeof *methods);
    if (!methods)
        return false;
    for (size_t i = 0; i < later->method_count; i++) {
        if (proto_method_by_name(first, later->methods[i].name))
            continue;
        methods[count] = later->methods[i];
        methods[count++].service = first;
    }
    qsort(methods, count, sizeof *methods, proto_named_compare);
    first->methods = methods;
    first->method_count = count;
    return true;
}

bool pool_join_versions(struct proto_pool *pool, struct symbol *first, const struct symbol *later) {
    if (first->kind != later->kind || text_equals(first->serialized, later->serialized))
        return true;
    switch (first->kind) {
    case SYMBOL_MESSAGE:
        return first->message.is_map_entry || join_messages(pool, &first->message, &later->message);
    case SYMBOL_ENUM:
        return join_enums(pool, &first->enumeration, &later->enumeration);
    case SYMBOL_SERVICE:
        return join_services(pool, &first->service, &later->service);
    case SYMBOL_EXTENSION:
        break;
    }
    return true;
}
