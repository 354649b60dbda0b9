/* Resolves a pool's type names, builds its indexes, and validates what conversions rely on. */
#include "rpc/protobuf/pool/state.h"
#include "rpc/protobuf/scalar.h"

#include <stdlib.h>

struct use {
    struct use *next;
    struct symbol *user;
};

/* Sets `problem` on the symbol, and on every symbol that depends on it, directly or not. */
static void mark_unusable(struct symbol *symbol, const char *problem) {
    if (symbol->problem)
        return;
    symbol->problem = problem;
    for (struct symbol *last = symbol; symbol; symbol = symbol->next_unusable) {
        for (const struct use *use = symbol->uses; use; use = use->next) {
            if (use->user->problem)
                continue;
            use->user->problem = problem;
            last = last->next_unusable = use->user;
        }
    }
}

static bool add_use(struct proto_pool *pool, struct symbol *user, struct symbol *used) {
    struct use *use = pool_allocate(pool, 1, sizeof *use);
    if (!use)
        return false;
    *use = (struct use){used->uses, user};
    used->uses = use;
    if (used->problem)
        mark_unusable(user, used->problem);
    return true;
}

/* A name without a leading dot is looked up from the innermost scope outwards. */
static struct symbol *find_type(const struct proto_pool *pool, struct text scope,
                                struct text name) {
    if (!name.length)
        return NULL;
    if (name.data[0] == '.')
        return name_table_find(&pool->symbols, text_after(name, 1));
    for (; scope.length; pool_pop_name(&scope)) {
        char joined[2 * POOL_MAX_NAME_LENGTH + 1];
        memcpy(joined, scope.data, scope.length);
        joined[scope.length] = '.';
        memcpy(joined + scope.length + 1, name.data, name.length);
        struct symbol *symbol =
            name_table_find(&pool->symbols, (struct text){joined, scope.length + 1 + name.length});
        if (symbol && (symbol->kind == SYMBOL_MESSAGE || symbol->kind == SYMBOL_ENUM))
            return symbol;
    }
    return name_table_find(&pool->symbols, name);
}

static struct symbol *resolve(struct proto_pool *pool, const struct symbol *user, struct text name,
                              enum symbol_kind kind) {
    struct symbol *symbol = find_type(pool, user->full_name, name);
    if (symbol && symbol->kind == kind)
        return symbol;
    struct text missing = {0};
    for (size_t i = 0; i < user->file->import_count && !symbol && !missing.data; i++)
        if (!name_table_find(&pool->files, user->file->imports[i]))
            missing = user->file->imports[i];
    const char *problem = missing.data          ? "is not defined, and this import is missing: "
                          : !symbol             ? "is not defined"
                          : kind == SYMBOL_ENUM ? "is not an enum"
                                                : "is not a message";
    pool_fail(pool, user->file, "%.*s uses \"%.*s\", which %s%.*s", TEXT_ARGS(user->full_name),
              TEXT_ARGS(name), problem, TEXT_ARGS(missing));
    return NULL;
}

static bool link_field(struct proto_pool *pool, struct symbol *owner, struct proto_field *field) {
    if (!field->type) { /* A descriptor may omit `type`, and give only `type_name`. */
        const struct symbol *type = find_type(pool, owner->full_name, field->type_name);
        field->type = type && type->kind == SYMBOL_ENUM ? PROTO_ENUM : PROTO_MESSAGE;
    }
    field->is_packed &= field->is_repeated && scalar_is_packable(field->type);
    bool is_enum = field->type == PROTO_ENUM;
    if (!is_enum && field->type != PROTO_MESSAGE && field->type != PROTO_GROUP)
        return true;
    struct symbol *type =
        resolve(pool, owner, field->type_name, is_enum ? SYMBOL_ENUM : SYMBOL_MESSAGE);
    if (!type)
        return false;
    if (is_enum) {
        field->enumeration = &type->enumeration;
        return add_use(pool, owner, type);
    }
    field->message = &type->message;
    field->has_presence = !field->is_repeated;
    field->is_map =
        field->is_repeated && field->type == PROTO_MESSAGE && type->message.is_map_entry;
    bool is_map_value = owner->kind == SYMBOL_MESSAGE && owner->message.is_map_entry;
    if (field->is_delimited && !field->is_map && !is_map_value)
        field->type = PROTO_GROUP;
    return add_use(pool, owner, type);
}

static bool resolve_names(struct proto_pool *pool, struct symbol *symbol) {
    struct extension *extension = &symbol->extension;
    for (size_t i = 0; symbol->kind == SYMBOL_MESSAGE && i < symbol->message.field_count; i++)
        if (!link_field(pool, symbol, &symbol->message.fields[i]))
            return false;
    if (symbol->kind != SYMBOL_EXTENSION)
        return true;
    extension->extendee = resolve(pool, symbol, extension->extendee_name, SYMBOL_MESSAGE);
    if (!extension->extendee || !link_field(pool, symbol, &extension->field))
        return false;
    extension->extendee->extension_count++;
    return true;
}

/* Adds an extension to its message's fields, so that conversions treat it as any other field. */
static bool attach_extension(struct proto_pool *pool, struct symbol *symbol) {
    if (symbol->kind != SYMBOL_EXTENSION)
        return true;
    struct symbol *extendee = symbol->extension.extendee;
    struct proto_message *message = &extendee->message;
    if (extendee->extension_count) { /* The first extension allocates room for all of them. */
        struct proto_field *fields =
            pool_allocate(pool, message->field_count + extendee->extension_count, sizeof *fields);
        if (!fields)
            return false;
        message->fields = memcpy(fields, message->fields, message->field_count * sizeof *fields);
        extendee->extension_count = 0;
    }
    struct proto_field *field = &message->fields[message->field_count++];
    *field = symbol->extension.field;
    field->is_in_message_set = message->is_message_set && field->message && !field->is_repeated;
    if (field->is_in_message_set)
        field->type = PROTO_MESSAGE;
    return add_use(pool, extendee, symbol);
}

static int compare_fields(const void *left, const void *right) {
    const struct proto_field *a = left, *b = right;
    if (a->is_alias != b->is_alias)
        return a->is_alias - b->is_alias;
    if (a->number != b->number)
        return a->number < b->number ? -1 : 1;
    if (a->is_extension != b->is_extension)
        return a->is_extension - b->is_extension;
    return proto_name_compare(a->name, b->name);
}

/* Sorts the fields by number. Moves the aliases to just after the fields, and counts them. */
static bool index_numbers(struct proto_pool *pool, struct proto_message *message,
                          size_t *alias_count) {
    struct proto_field *fields = message->fields;
    size_t kept = 0, i = 0;
    qsort(fields, message->field_count, sizeof *fields, compare_fields);
    for (; i < message->field_count && !fields[i].is_alias; i++) {
        /* Unrelated libraries may use one option number, so a duplicate extension is dropped. */
        if (!kept || fields[kept - 1].number != fields[i].number)
            fields[kept++] = fields[i];
        else if (!fields[i].is_extension)
            return pool_fail(pool, message->file, "%.*s has two fields numbered %u",
                             TEXT_ARGS(message->full_name), fields[i].number);
    }
    *alias_count = message->field_count - i;
    memmove(&fields[kept], &fields[i], *alias_count * sizeof *fields);
    message->field_count = kept;
    return true;
}

static bool assign_slots(struct proto_pool *pool, struct proto_message *message) {
    size_t last_oneof = 0;
    for (size_t i = 0; i < message->field_count; i++)
        last_oneof = size_max(last_oneof, message->fields[i].oneof);
    uint32_t *slots = pool_allocate(pool, last_oneof + 1, sizeof *slots);
    if (!slots)
        return false;
    for (size_t i = message->field_count; i--;)
        slots[message->fields[i].oneof] = (uint32_t)i;
    for (size_t i = 0; i < message->field_count; i++) {
        struct proto_field *field = &message->fields[i];
        field->slot = field->oneof ? slots[field->oneof] : (uint32_t)i;
    }
    return true;
}

/* When two fields share a name, the higher priority keeps it. JSON names outrank .proto names. */
static int name_priority(const struct proto_field_name *entry) {
    return 2 * text_equals(entry->name, entry->field->json_name) +
           text_equals(entry->name, entry->field->name);
}

static int compare_field_names(const void *left, const void *right) {
    const struct proto_field_name *a = left, *b = right;
    int order = proto_name_compare(a->name, b->name);
    if (!order)
        order = name_priority(b) - name_priority(a);
    return order ? order : compare_fields(a->field, b->field);
}

/* JSON names may conflict, because proto2 and LEGACY_BEST_EFFORT allow both foo_bar and fooBar. The
 * field that loses its JSON name uses its name in the .proto file instead. */
static bool resolve_json_name_conflicts(struct proto_pool *pool, struct proto_message *message) {
    for (size_t i = 0; i < message->field_count; i++) {
        struct proto_field *field = &message->fields[i];
        if (proto_field_by_name(message, field->json_name) != field &&
            proto_field_by_name(message, field->name) == field &&
            !pool_set_json_name(pool, field, field->name))
            return false;
    }
    return true;
}

static bool index_names(struct proto_pool *pool, struct proto_message *message,
                        size_t alias_count) {
    size_t count = message->field_count + alias_count;
    struct proto_field_name *names = pool_allocate(pool, 2 * count, sizeof *names);
    if (!names)
        return false;
    for (size_t i = 0; i < count; i++) {
        const struct proto_field *field = &message->fields[i];
        const struct proto_field *canonical = proto_field_by_number(message, field->number);
        names[i] = (struct proto_field_name){field->name, canonical};
        names[count + i] = (struct proto_field_name){field->json_name, canonical};
    }
    qsort(names, count, sizeof *names, proto_named_compare);
    for (size_t i = 1; i < count; i++)
        if (text_equals(names[i - 1].name, names[i].name))
            return pool_fail(pool, message->file, "%.*s has two fields named %.*s",
                             TEXT_ARGS(message->full_name), TEXT_ARGS(names[i].name));
    qsort(names, 2 * count, sizeof *names, compare_field_names);
    message->names = names;
    for (size_t i = 0; i < 2 * count; i++)
        if (i == 0 || !text_equals(names[message->name_count - 1].name, names[i].name))
            names[message->name_count++] = names[i];
    return resolve_json_name_conflicts(pool, message);
}

static bool is_valid_map_entry(const struct proto_message *entry) {
    if (entry->field_count != 2)
        return false;
    const struct proto_field *key = &entry->fields[0], *value = &entry->fields[1];
    enum scalar_kind kind = scalar_traits[key->type].kind;
    return key->number == 1 && value->number == 2 && !key->is_repeated && !value->is_repeated &&
           value->slot == 1 &&
           (kind == SCALAR_SIGNED || kind == SCALAR_UNSIGNED || key->type == PROTO_BOOL ||
            key->type == PROTO_STRING);
}

static bool index_message(struct proto_pool *pool, struct symbol *symbol) {
    struct proto_message *message = &symbol->message;
    if (symbol->kind != SYMBOL_MESSAGE)
        return true;
    if (message->field_count > POOL_MAX_FIELDS)
        return pool_fail(pool, message->file, "%.*s has over %d fields",
                         TEXT_ARGS(message->full_name), POOL_MAX_FIELDS);
    size_t alias_count = 0;
    if (!index_numbers(pool, message, &alias_count) || !assign_slots(pool, message) ||
        !index_names(pool, message, alias_count))
        return false;
    return !message->is_map_entry || is_valid_map_entry(message) ||
           pool_fail(pool, message->file, "%.*s is not a valid map entry",
                     TEXT_ARGS(message->full_name));
}

/* Returns NULL, and sets the method's `problem`, if the type cannot be used. */
static const struct proto_message *resolve_for_method(struct proto_pool *pool,
                                                      const struct symbol *service,
                                                      struct proto_method *method,
                                                      struct text name) {
    const struct symbol *type = resolve(pool, service, name, SYMBOL_MESSAGE);
    if (type && !type->problem)
        return &type->message;
    if (!method->problem)
        method->problem = type ? type->problem : pool->problem;
    return NULL;
}

/* Runs last, once it is known which types can be used. */
static void link_methods(struct proto_pool *pool, const struct symbol *service) {
    for (size_t i = 0; i < service->service.method_count; i++) {
        struct proto_method *method = &service->service.methods[i];
        method->problem = service->problem;
        method->input = resolve_for_method(pool, service, method, method->input_name);
        method->output = resolve_for_method(pool, service, method, method->output_name);
    }
}

/* Visits each usable symbol, and marks it as unusable if `visit` fails. */
static void visit_all(struct proto_pool *pool,
                      bool (*visit)(struct proto_pool *, struct symbol *)) {
    for (struct symbol *symbol = pool->first_symbol; symbol && pool_has_memory(pool);
         symbol = symbol->next)
        if (!symbol->first && !symbol->problem && !visit(pool, symbol))
            mark_unusable(symbol, pool->problem);
}

struct status proto_pool_link(struct proto_pool *pool) {
    CHECK(!pool->is_linked);
    for (struct symbol *symbol = pool->first_symbol; symbol && pool_has_memory(pool);
         symbol = symbol->next)
        if (symbol->first && !symbol->first->problem)
            pool_join_versions(pool, symbol->first, symbol);
    visit_all(pool, resolve_names);
    visit_all(pool, attach_extension);
    visit_all(pool, index_message);
    visit_all(pool, pool_mark_well_known);
    for (struct symbol *symbol = pool->first_symbol; symbol && pool_has_memory(pool);
         symbol = symbol->next)
        if (symbol->kind == SYMBOL_SERVICE && !symbol->first)
            link_methods(pool, symbol);
    pool->is_linked = pool_has_memory(pool);
    return status_copy(&pool->failure);
}
