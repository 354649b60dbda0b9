/* What was sought in a pool and not found, and which newer descriptors might supply. A zeroed one
 * is empty. It belongs to one thread at a time. */
#pragma once

#include "rpc/protobuf/wire.h"

/* The first three are numbered, and encoded, as the questions of server reflection are. */
enum unknown_kind {
    UNKNOWN_FILE = 3,
    UNKNOWN_SYMBOL,
    UNKNOWN_EXTENSION,   /* A field's number, in a message that can be extended. */
    UNKNOWN_NUMBER = 15, /* A field's number in any other message, or an enum's number. */
};

enum { UNKNOWNS_MOST = 64 };

struct unknowns {
    /* Up to UNKNOWNS_MOST different wire fields, each numbered by its kind. */
    struct string list;
    bool has_name;    /* JSON had an unknown field or enum value. That is not listed. */
    bool has_skipped; /* A conversion went past an Any to look for more, and failed at its end. */

    /* The rest is private. */
    size_t count, numbers_seen;
};

static inline bool unknowns_are_empty(const struct unknowns *unknowns) {
    return !unknowns->list.length && !unknowns->has_name;
}

/* Leaves it empty. */
void unknowns_fini(struct unknowns *unknowns);

/* The rest accept a NULL `unknowns`. */

/* For a file or a symbol. False if nothing can have that name. */
bool unknowns_add(struct unknowns *unknowns, enum unknown_kind kind, struct text name);
void unknowns_add_number(struct unknowns *unknowns, enum unknown_kind kind, struct text type_name,
                         uint32_t number);
/* For an Any. Returns whether the conversion should skip it, and go on. */
MUST_USE bool unknowns_add_type_url(struct unknowns *unknowns, struct text url);
/* For a name in JSON, which may be an extension's "[full.name]". */
void unknowns_add_json_name(struct unknowns *unknowns, struct text name);

/* Takes the next entry off a list. `entry` becomes all its bytes, which identify it. */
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
