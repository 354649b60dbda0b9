#include "rpc/base/name_table.h"

#include <stdlib.h>
#include <sys/random.h>

enum { FIRST_CAPACITY = 64, CHUNK_SIZE = 7 };
static const uint64_t PRIME = (UINT64_C(1) << 61) - 1;

struct name_entry {
    struct text name;
    void *value;
};

static uint64_t random_key(const void *address) {
    uint64_t key;
    if (getrandom(&key, sizeof key, GRND_NONBLOCK) != sizeof key)
        key = (uintptr_t)address * UINT64_C(0x9e3779b97f4a7c15); /* ASLR randomises addresses. */
    return key % PRIME;
}

/* Treats the name as a polynomial, and evaluates it at the key modulo a prime. Two polynomials of
 * degree n agree for at most n of the 2^61 keys. */
static uint64_t hash(uint64_t key, struct text name) {
    uint64_t sum = name.length;
    for (size_t i = 0; i < name.length; i += CHUNK_SIZE) {
        uint64_t chunk = 0;
        for (size_t j = i; j < size_min(i + CHUNK_SIZE, name.length); j++)
            chunk = chunk << 8 | (uint8_t)name.data[j];
        uint128 product = (uint128)(sum + chunk) * key;
        sum = (((uint64_t)product & PRIME) + (uint64_t)(product >> 61)) % PRIME;
    }
    /* Similar names have evenly spaced sums, which would cluster under linear probing. */
    return (sum ^ sum >> 31) * UINT64_C(0x9e3779b97f4a7c15) >> 32;
}

/* Returns the entry for `name`, or the empty entry where `name` belongs. */
static struct name_entry *locate(const struct name_table *table, struct text name) {
    for (uint64_t i = hash(table->key, name);; i++) {
        struct name_entry *entry = &table->entries[i & (table->capacity - 1)];
        if (!entry->value || text_equals(entry->name, name))
            return entry;
    }
}

static bool grow(struct name_table *table) {
    struct name_table old = *table;
    size_t capacity = size_max(FIRST_CAPACITY, 2 * old.capacity);
    struct name_entry *entries = calloc(capacity, sizeof *entries);
    if (!entries)
        return false;
    *table = (struct name_table){entries, old.count, capacity, random_key(entries)};
    for (size_t i = 0; i < old.capacity; i++)
        if (old.entries[i].value)
            *locate(table, old.entries[i].name) = old.entries[i];
    free(old.entries);
    return true;
}

void name_table_fini(struct name_table *table) {
    free(table->entries);
    *table = (struct name_table){0};
}

bool name_table_add(struct name_table *table, struct text name, void *value) {
    if (2 * table->count >= table->capacity && !grow(table))
        return false;
    *locate(table, name) = (struct name_entry){name, value};
    table->count++;
    return true;
}

void name_table_remove(struct name_table *table, struct text name) {
    struct name_entry *entry = locate(table, name);
    CHECK(entry->value);
    entry->value = NULL;
    /* A search stops at a gap, so the entries that follow must be reinserted. */
    for (size_t i = (size_t)(entry - table->entries) + 1;; i++) {
        entry = &table->entries[i & (table->capacity - 1)];
        struct name_entry moved = *entry;
        if (!moved.value)
            break;
        entry->value = NULL;
        *locate(table, moved.name) = moved;
    }
    if (--table->count == 0)
        name_table_fini(table);
}

void *name_table_find(const struct name_table *table, struct text name) {
    return table->count ? locate(table, name)->value : NULL;
}
