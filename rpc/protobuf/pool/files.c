/* Adds files to a pool. A file with an error adds no symbols. */
#include "rpc/protobuf/pool/record.h"

static bool parse_imports(struct parser *parser, const struct record *record) {
    struct proto_pool *pool = parser->pool;
    size_t count = record->at[FILE_IMPORT].text_count;
    struct text *name = pool_allocate(pool, count, sizeof *name);
    if (!name)
        return false;
    parser->file->imports = name;
    parser->file->import_count = count;
    struct wire_reader reader = {.rest = record->serialized};
    for (; wire_next_bytes(&reader, FILE_IMPORT, name); name++) {
        if (!name->length || !record_is_printable(*name))
            return pool_fail(pool, parser->file, "an import has no valid name");
        if (name_table_find(&pool->imported, *name))
            continue;
        struct text *listed = scratch_push(&pool->imports, 1);
        if (listed)
            *listed = *name;
        if (!listed || !name_table_add(&pool->imported, *name, name))
            return pool_fail_memory(pool);
    }
    return true;
}

static bool has_file(const struct proto_pool *pool, struct text name, struct text serialized) {
    for (const struct proto_file *file = name_table_find(&pool->files, name); file;
         file = file->next_version)
        if (file->version == pool->version || text_equals(file->serialized, serialized))
            return true;
    return false;
}

static bool register_file(struct proto_pool *pool, struct proto_file *file) {
    struct proto_file *first = name_table_find(&pool->files, file->name);
    if (first) {
        file->next_version = first->next_version;
        first->next_version = file;
    } else if (!name_table_add(&pool->files, file->name, file)) {
        return pool_fail_memory(pool);
    }
    file->index = pool->file_count++;
    return true;
}

static void remove_symbols(struct proto_pool *pool, struct symbol **from) {
    for (const struct symbol *symbol = *from; symbol; symbol = symbol->next)
        if (!symbol->first)
            name_table_remove(&pool->symbols, symbol->full_name);
    *from = NULL;
    pool->symbols_end = from;
}

static bool add_file(struct proto_pool *pool, struct text borrowed) {
    struct parser parser = {.pool = pool};
    struct record record;
    if (!pool_has_memory(pool) || !record_read(&parser, borrowed, &record))
        return false;
    if (!record.at[FILE_NAME].text.length || !record_is_printable(record.at[FILE_NAME].text))
        return pool_fail(pool, NULL, "a file has no valid name");
    if (has_file(pool, record.at[FILE_NAME].text, borrowed))
        return true;

    /* Parse the file again from the pool's own copy, so that every name points into that copy. */
    struct text serialized = pool_concatenate(pool, &borrowed, 1);
    struct proto_file *file = pool_allocate(pool, 1, sizeof *file);
    if (!serialized.data || !file || !record_read(&parser, serialized, &record))
        return false;
    *file = (struct proto_file){.pool = pool,
                                .name = record.at[FILE_NAME].text,
                                .package = record.at[FILE_PACKAGE].text,
                                .serialized = serialized,
                                .version = pool->version};
    parser.file = file;
    struct symbol **first_symbol = pool->symbols_end;
    size_t service_count = pool->services.count;
    if (record_check_name(&parser, file->package, true) && parse_imports(&parser, &record) &&
        parse_symbols(&parser, &record))
        return register_file(pool, file);
    remove_symbols(pool, first_symbol);
    pool->services.count = service_count;
    return false;
}

static struct status status_of(const struct proto_pool *pool, bool is_valid) {
    if (!pool_has_memory(pool))
        return status_copy(&pool->failure);
    return is_valid ? (struct status){0} : status_new(RPC_INVALID_ARGUMENT, "%s", pool->problem);
}

struct status proto_pool_add_file(struct proto_pool *pool, struct text serialized) {
    CHECK(!pool->is_linked);
    return status_of(pool, add_file(pool, serialized));
}

struct status proto_pool_add_set(struct proto_pool *pool, struct text serialized) {
    CHECK(!pool->is_linked);
    struct record set;
    if (!record_read(&(struct parser){.pool = pool}, serialized, &set))
        return status_of(pool, false);
    struct wire_reader reader = {.rest = serialized};
    bool is_valid = true;
    for (struct text file; wire_next_bytes(&reader, FILE_SET_FILE, &file);)
        is_valid = add_file(pool, file) && is_valid;
    return status_of(pool, is_valid);
}
