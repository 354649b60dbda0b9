/* A hash table from borrowed names to borrowed pointers. A zeroed table is empty. Many threads may
 * search it while none changes it. The hash has a random key, so a peer cannot force collisions. */
#pragma once

#include "rpc/base/text.h"

struct name_table {
    struct name_entry *entries;
    size_t count, capacity;
    uint64_t key;
};

/* Uses a pointer as a name. `variable` holds the pointer, and must outlive the entry. */
#define NAME_OF_POINTER(variable) ((struct text){(const char *)&(variable), sizeof(void *)})

void name_table_fini(struct name_table *table);

/* `name` must be new, and `value` must not be NULL. Returns false when memory runs out. */
MUST_USE bool name_table_add(struct name_table *table, struct text name, void *value);

/* `name` must be in the table. Removing the last entry frees the table's memory. */
void name_table_remove(struct name_table *table, struct text name);

/* Returns NULL if `name` is not in the table. */
void *name_table_find(const struct name_table *table, struct text name);
