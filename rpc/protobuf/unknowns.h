/* Collects the names and numbers that a pool lacks and that newer descriptors might define. A
 * zeroed struct is empty. It belongs to one thread at a time. */
#pragma once

#include "rpc/protobuf/wire.h"

/* The first three kinds are numbered and encoded like the fields of ServerReflectionRequest. */
enum unknown_kind {
    UNKNOWN_FILE = 3,
    UNKNOWN_SYMBOL,
    UNKNOWN_EXTENSION,   /* A field number in an extendable message. */
    UNKNOWN_NUMBER = 15, /* A field number in any other message, or an enum number. */
};

enum { UNKNOWNS_MAX = 64 };

struct unknowns {
    /* Up to UNKNOWNS_MAX distinct wire fields. Each field's number is its unknown_kind. */
    struct string list;
    bool has_name;    /* JSON named an unknown field or enum value. Such names are not listed. */
    bool has_skipped; /* A conversion skipped an unknown Any, continued, and failed at the end. */

    /* The rest is private. */
    size_t count, numbers_seen;
};

static inline bool unknowns_are_empty(const struct unknowns *unknowns) {
    return !unknowns->list.length && !unknowns->has_name;
}

/* Leaves `unknowns` empty and reusable. */
void unknowns_fini(struct unknowns *unknowns);

/* The unknowns_add functions accept a NULL `unknowns`. */

/* `kind` is UNKNOWN_FILE or UNKNOWN_SYMBOL. Returns false if `name` is not a valid name. */
bool unknowns_add(struct unknowns *unknowns, enum unknown_kind kind, struct text name);
void unknowns_add_number(struct unknowns *unknowns, enum unknown_kind kind, struct text type_name,
                         uint32_t number);
/* Adds the type of an Any. Returns true if the conversion should skip the Any and continue. */
MUST_USE bool unknowns_add_type_url(struct unknowns *unknowns, struct text url);
/* Adds a name from JSON, which may be an extension's "[full.name]". */
void unknowns_add_json_name(struct unknowns *unknowns, struct text name);

/* Pops the next entry from `list`. `entry` becomes its encoded bytes, which identify it. */
static inline bool unknowns_next(struct text *list, struct text *entry, enum unknown_kind *kind) {
    struct wire_reader reader = {.rest = *list};
    struct wire_field field;
    if (!wire_next(&reader, &field))
        return false;
    *entry = (struct text){list->data, list->length - reader.rest.length};
    *kind = (enum unknown_kind)field.number;
    *list = reader.rest;
    return true;
}

bool unknowns_list_has(struct text list, struct text entry);
