/* An index of a message's wire bytes, field by field.
 *
 * JSON names each field once. On the wire a field may occur anywhere and any number of times, and a
 * message may come in pieces that must be merged. The index covers one level of a message at a
 * time, and copies no bytes. The indexes of nested messages share one stack. */
#pragma once

#include "rpc/protobuf/descriptor.h"
#include "rpc/protobuf/json/error.h"
#include "rpc/protobuf/scratch.h"

/* Adjacent occurrences of one field, with their tags. */
struct run {
    const struct proto_field *field;
    uint32_t start, length;
};

struct runs {
    const char *wire;          /* Borrowed: the whole message, of at most WIRE_MAX_SIZE bytes. */
    struct unknowns *unknowns; /* Optional. */
    struct scratch stack;
};

/* A range of the stack, for a whole message or for one of its fields. It may be empty. */
struct span {
    size_t first, end;
};

/* An iterator over the occurrences in a field's span. Initialise it with {.span = span}. */
struct occurrences {
    struct span span;
    struct wire_reader reader;
};

/* If the enum has no such value, adds the number to `unknowns` and returns NULL. */
const struct proto_enum_value *runs_find_enum_value(const struct runs *runs,
                                                    const struct proto_enum *type, uint64_t value);

/* Returns true for a number that the field's closed enum lacks. It counts as an unknown field. */
static inline bool runs_is_unknown_enum(const struct runs *runs, const struct proto_field *field,
                                        const struct wire_field *occurrence) {
    return field->enumeration && field->enumeration->is_closed && occurrence->type == WIRE_VARINT &&
           !runs_find_enum_value(runs, field->enumeration, occurrence->value);
}

/* Returns an empty span for a new message. To discard it, set the stack's count to `first`. */
static inline struct span runs_begin(const struct runs *runs) {
    return (struct span){runs->stack.count, runs->stack.count};
}

/* Indexes the next piece of the topmost message, without unknown fields. False sets `error`. */
MUST_USE bool runs_add(struct runs *runs, struct span *message, const struct proto_message *type,
                       struct text piece, struct json_error *error);

/* Groups the topmost message's runs by field. Call it after adding all the pieces. */
void runs_sort(struct runs *runs, struct span message, struct json_error *error);

/* Pops the next field from a sorted message, or returns NULL at the end. For a oneof it returns the
 * member that was set last, with only the occurrences since another member was set. */
static inline const struct proto_field *runs_next_field(const struct runs *runs,
                                                        struct span *message, struct span *field) {
    const struct run *all = runs->stack.items;
    size_t i = field->first = field->end = message->first;
    if (i == message->end)
        return NULL;
    for (i++; i < message->end && all[i].field->slot == all[i - 1].field->slot; i++)
        if (all[i].field != all[i - 1].field)
            field->first = i;
    message->first = field->end = i;
    return all[field->first].field;
}

/* Returns the span of field `number` in a sorted message. The search is linear. */
struct span runs_find(const struct runs *runs, struct span message, uint32_t number);

static inline bool runs_next_occurrence(const struct runs *runs, struct occurrences *occurrences,
                                        struct wire_field *occurrence) {
    if (!occurrences->reader.rest.length) {
        if (occurrences->span.first == occurrences->span.end)
            return false;
        const struct run *run = (const struct run *)runs->stack.items + occurrences->span.first++;
        occurrences->reader.rest = (struct text){runs->wire + run->start, run->length};
    }
    return wire_next(&occurrences->reader, occurrence);
}

/* Returns the last occurrence, which is a singular scalar's value. Zeroed if there is none. */
static inline struct wire_field runs_last(const struct runs *runs, struct span field) {
    struct wire_field last = {0};
    for (struct occurrences all = {.span = field}; runs_next_occurrence(runs, &all, &last);)
        continue;
    return last;
}
