#include "rpc/protobuf/pool/state.h"

#include <stdlib.h>

struct proto_pool *proto_pool_new(const struct proto_pool *fallback) {
    CHECK(!fallback || fallback->is_linked);
    struct proto_pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return NULL;
    pool->fallback = fallback;
    pool->symbols_end = &pool->first_symbol;
    scratch_init(&pool->services, sizeof(struct symbol *));
    scratch_init(&pool->imports, sizeof(struct text));
    scratch_init(&pool->type_names, sizeof(struct text));
    return pool;
}

void proto_pool_free(struct proto_pool *pool) {
    if (!pool)
        return;
    name_table_fini(&pool->files);
    name_table_fini(&pool->symbols);
    name_table_fini(&pool->imported);
    scratch_fini(&pool->services);
    scratch_fini(&pool->imports);
    scratch_fini(&pool->type_names);
    status_fini(&pool->failure);
    arena_fini(&pool->arena);
    free(pool);
}

bool pool_fail(struct proto_pool *pool, const struct proto_file *file, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    struct status cause = status_from_arguments(RPC_INVALID_ARGUMENT, format, arguments);
    va_end(arguments);
    struct text place = file ? file->name : TEXT("descriptors");
    struct text parts[] = {place, TEXT(": "), status_message(&cause)};
    const char *problem = pool_concatenate(pool, parts, LENGTH(parts)).data;
    if (pool_has_memory(pool))
        pool->problem = problem;
    if (!pool->failure.code)
        pool->failure = status_new(RPC_INVALID_ARGUMENT, "%s", pool->problem);
    status_fini(&cause);
    return false;
}

bool pool_fail_memory(struct proto_pool *pool) {
    pool->problem = "out of memory for descriptors";
    status_fini(&pool->failure);
    pool->failure = status_new(RPC_RESOURCE_EXHAUSTED, "%s", pool->problem);
    return false;
}

void *pool_allocate(struct proto_pool *pool, size_t count, size_t size) {
    void *memory = arena_allocate(&pool->arena, count, size);
    if (!memory)
        pool_fail_memory(pool);
    return memory;
}

struct text pool_concatenate(struct proto_pool *pool, const struct text *parts, size_t count) {
    size_t length = 0;
    for (size_t i = 0; i < count; i++)
        length += parts[i].length;
    char *joined = pool_allocate(pool, length + 1, 1), *end = joined;
    if (!joined)
        return (struct text){0};
    for (size_t i = 0; i < count; i++)
        if (parts[i].length)
            end = mempcpy(end, parts[i].data, parts[i].length);
    return (struct text){joined, length};
}

bool pool_set_json_name(struct proto_pool *pool, struct proto_field *field, struct text name) {
    struct string key = {0};
    field->json_name = name;
    string_add_json(&key, name);
    string_add(&key, TEXT(":"));
    struct text text = string_text(&key);
    bool has_memory = name.data && !key.is_broken;
    field->json_key = has_memory ? pool_concatenate(pool, &text, 1) : (struct text){0};
    string_fini(&key);
    return field->json_key.data || pool_fail_memory(pool);
}

/* Returns the offset just after the last `separator`, or zero if there is none. */
static size_t after_last(struct text text, char separator) {
    const char *last = text.length ? memrchr(text.data, separator, text.length) : NULL;
    return last ? (size_t)(last - text.data) + 1 : 0;
}

struct text pool_pop_name(struct text *name) {
    size_t start = after_last(*name, '.');
    struct text last = start ? text_after(*name, start) : *name;
    name->length = start ? start - 1 : 0;
    return last;
}

struct text proto_pool_next_missing(struct proto_pool *pool) {
    CHECK(!pool->is_linked);
    while (pool->imports_reported < pool->imports.count) {
        const struct text *name = scratch_at(&pool->imports, pool->imports_reported++);
        if (!name_table_find(&pool->files, *name))
            return *name;
    }
    return (struct text){0};
}

struct text proto_pool_next_missing_type(struct proto_pool *pool) {
    CHECK(!pool->is_linked);
    while (pool->type_names_reported < pool->type_names.count) {
        const struct text *name = scratch_at(&pool->type_names, pool->type_names_reported++);
        if (!name_table_find(&pool->symbols, *name))
            return *name;
    }
    return (struct text){0};
}

void proto_pool_next_version(struct proto_pool *pool) {
    pool->version++;
}

static const struct symbol *find(const struct proto_pool *pool, struct text name,
                                 enum symbol_kind kind) {
    CHECK(pool->is_linked);
    const struct symbol *symbol = name_table_find(&pool->symbols, name);
    return symbol && symbol->kind == kind && !symbol->problem ? symbol : NULL;
}

const struct proto_service *proto_pool_service(const struct proto_pool *pool, struct text name) {
    const struct symbol *symbol = find(pool, name, SYMBOL_SERVICE);
    return symbol ? &symbol->service : NULL;
}

const struct proto_message *proto_pool_message(const struct proto_pool *pool, struct text name) {
    const struct symbol *symbol = find(pool, name, SYMBOL_MESSAGE);
    return symbol ? &symbol->message : NULL;
}

static const struct proto_method *find_method(const struct proto_pool *pool, struct text path) {
    CHECK(pool->is_linked);
    if (!text_starts_with(path, TEXT("/")))
        return NULL;
    struct text rest = text_after(path, 1);
    const struct symbol *symbol = name_table_find(&pool->symbols, text_split(&rest, '/'));
    bool is_service = symbol && symbol->kind == SYMBOL_SERVICE;
    return is_service ? proto_method_by_name(&symbol->service, rest) : NULL;
}

const struct proto_method *proto_pool_method(const struct proto_pool *pool, struct text path) {
    const struct proto_method *method = find_method(pool, path);
    return method && !method->problem ? method : NULL;
}

const char *proto_pool_method_problem(const struct proto_pool *pool, struct text path) {
    const struct proto_method *method = find_method(pool, path);
    return method ? method->problem : NULL;
}

const struct proto_message *proto_pool_any_type(const struct proto_pool *pool, struct text url) {
    size_t start = after_last(url, '/');
    const struct proto_message *type = NULL;
    for (; start && pool && !type; pool = pool->fallback)
        type = proto_pool_message(pool, text_after(url, start));
    return type;
}

size_t proto_pool_service_count(const struct proto_pool *pool) {
    return pool->services.count;
}

const struct proto_service *proto_pool_service_at(const struct proto_pool *pool, size_t index) {
    CHECK(pool->is_linked && index < pool->services.count);
    struct symbol *const *symbol = scratch_at(&pool->services, index);
    return &(*symbol)->service;
}

size_t proto_pool_file_count(const struct proto_pool *pool) {
    return pool->file_count;
}

const struct proto_file *proto_pool_file(const struct proto_pool *pool, struct text name) {
    CHECK(pool->is_linked);
    return name_table_find(&pool->files, name);
}

const struct proto_file *proto_pool_file_of_symbol(const struct proto_pool *pool,
                                                   struct text name) {
    CHECK(pool->is_linked);
    const struct symbol *symbol = name_table_find(&pool->symbols, name);
    if (symbol)
        return symbol->file;
    struct text member = pool_pop_name(&name);
    const struct proto_service *service = proto_pool_service(pool, name);
    if (service && proto_method_by_name(service, member))
        return service->file;
    const struct proto_message *message = proto_pool_message(pool, name);
    return message && proto_field_by_name(message, member) ? message->file : NULL;
}

const struct proto_file *proto_pool_file_of_extension(const struct proto_pool *pool,
                                                      struct text message_name, uint32_t number) {
    const struct proto_message *message = proto_pool_message(pool, message_name);
    const struct proto_field *field = message ? proto_field_by_number(message, number) : NULL;
    return field && field->is_extension ? field->file : NULL;
}
