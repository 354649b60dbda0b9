/* The pool's private state. files.c adds to it, link.c links it, and pool.c has the lookups. */
#pragma once

#include "rpc/base/arena.h"
#include "rpc/base/name_table.h"
#include "rpc/protobuf/pool.h"
#include "rpc/protobuf/scratch.h"

/* A full name repeats its scope, and a relative name is looked up in every enclosing scope. These
 * limits keep that work proportional to the descriptors' size, and bound the parser's recursion. */
enum { POOL_MAX_NAME_LENGTH = 512, POOL_MAX_NAME_PARTS = 32, POOL_MAX_FIELDS = 16384 };

enum symbol_kind { SYMBOL_MESSAGE, SYMBOL_ENUM, SYMBOL_SERVICE, SYMBOL_EXTENSION };

struct extension {
    struct proto_field field;
    struct text extendee_name;
    struct symbol *extendee;
};

struct symbol {
    enum symbol_kind kind;
    struct text full_name;
    const struct proto_file *file;
    struct text serialized;
    struct symbol *next;          /* In the order in which they were added. */
    struct symbol *first;         /* For a later version: the first version, which lookups find. */
    const char *problem;          /* Why the symbol cannot be used, or NULL if it can. */
    struct use *uses;             /* While linking: the symbols that depend on this one. */
    struct symbol *next_unusable; /* The work list of mark_unusable. */
    size_t extension_count;       /* While linking: a message's extensions not yet attached. */
    union {
        struct proto_message message;
        struct proto_enum enumeration;
        struct proto_service service;
        struct extension extension;
    };
};

struct proto_pool {
    const struct proto_pool *fallback;
    struct arena arena; /* Holds every descriptor and name. */
    struct name_table files, symbols;
    struct symbol *first_symbol, **symbols_end;
    struct scratch services; /* Of struct symbol *. */

    struct name_table imported;
    struct scratch imports; /* Of struct text: each name in `imported`. */
    size_t imports_reported;

    struct scratch type_names; /* Of struct text: each absolute name that is used. */
    size_t type_names_reported;

    size_t version, file_count;
    const char *problem;   /* The latest message from pool_fail. */
    struct status failure; /* The first error, unless memory has run out since. */
    bool is_linked;
};

static inline bool pool_has_memory(const struct proto_pool *pool) {
    return pool->failure.code != RPC_RESOURCE_EXHAUSTED;
}

/* These two set the pool's `problem`, and return false. `file` may be NULL. */
PRINTF_LIKE(3)
bool pool_fail(struct proto_pool *pool, const struct proto_file *file, const char *format, ...);
bool pool_fail_memory(struct proto_pool *pool);

/* When memory runs out these two call pool_fail_memory, and return NULL or absent text. */
void *pool_allocate(struct proto_pool *pool, size_t count, size_t size);
struct text pool_concatenate(struct proto_pool *pool, const struct text *parts, size_t count);

/* Returns false when memory runs out. An absent `name` means that its allocation failed. */
bool pool_set_json_name(struct proto_pool *pool, struct proto_field *field, struct text name);

/* Removes the last part of a dotted name, and returns it. */
struct text pool_pop_name(struct text *name);

int pool_compare_enum_numbers(const void *left, const void *right);

/* The first step of linking. Returns false when memory runs out. */
bool pool_join_versions(struct proto_pool *pool, struct symbol *first, const struct symbol *later);

/* The last step of linking a message. Fails if a well-known type has the wrong fields. */
bool pool_mark_well_known(struct proto_pool *pool, struct symbol *symbol);
