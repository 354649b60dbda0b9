/* A hash table from names to pointers, both borrowed. A zeroed one is empty. Any number of threads
 * may search it while none adds. The hash has a random key, so a peer cannot choose collisions. */
#pragma once

#include "rpc/base/check.h"
#include "rpc/base/text.h"

struct name_table {
    struct name_entry *entries;
    size_t count, capacity;
    uint64_t key;
};

/* For a table of pointers: the bytes of a variable that holds one, and that outlasts its entry. */
#define NAME_OF_POINTER(variable) ((struct text){(const char *)&(variable), sizeof(void *)})

void name_table_fini(struct name_table *table);

/* The name must be new, and the value not NULL. False when memory runs out. */
MUST_USE bool name_table_add(struct name_table *table, struct text name, void *value);

/* The name must be there. A table that this leaves empty holds no memory. */
void name_table_remove(struct name_table *table, struct text name);

/* NULL if there is no such name. */
void *name_table_find(const struct name_table *table, struct text name);
