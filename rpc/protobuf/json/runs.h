/* An index of a message's wire bytes, field by field.
 *
 * JSON names each field once, but on the wire a field may occur anywhere, any number of times, and
 * a message may come in pieces that are to be merged. So one level of a message is indexed at a
 * time, and no bytes are copied. The indexes of nested messages share one stack. */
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
    struct unknowns *unknowns; /* Or NULL. */
    struct scratch stack;
};

/* Some of the stack: a whole message, or one of its fields. It may be empty. */
struct span {
    size_t first, end;
};

/* Walks the occurrences in a field's span. Start with {.span = span}. */
struct occurrences {
    struct span span;
    struct wire_reader reader;
};

/* NULL, and noted as unknown, if the enum has no value of that number. */
const struct proto_enum_value *runs_find_enum_value(const struct runs *runs,
                                                    const struct proto_enum *type, uint64_t value);

/* A closed enum's field does not hold a number that the enum lacks: that is an unknown field. */
static inline bool runs_is_unknown_enum(const struct runs *runs, const struct proto_field *field,
                                        const struct wire_field *occurrence) {
    return field->enumeration && field->enumeration->is_closed && occurrence->type == WIRE_VARINT &&
           !runs_find_enum_value(runs, field->enumeration, occurrence->value);
}

/* An empty span for a new message. To discard the message, lower the stack's count to `first`. */
static inline struct span runs_begin(const struct runs *runs) {
    return (struct span){runs->stack.count, runs->stack.count};
}

/* Adds the next piece of the topmost message, less its unknown fields. False sets the fault. */
MUST_USE bool runs_add(struct runs *runs, struct span *message, const struct proto_message *type,
                       struct text piece, struct json_error *error);

/* Groups the topmost message's runs by field, once all its pieces are in. */
void runs_sort(struct runs *runs, struct span message, struct json_error *error);

/* Takes the next field off a sorted message; NULL after the last. Of a oneof it gives the member
 * that was set last, and only the occurrences since another member was set. */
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

/* The span of the field with that number in a sorted message, which should be a small one. */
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

/* The occurrence that counts for a singular scalar. Zero and empty if there is none. */
static inline struct wire_field runs_last(const struct runs *runs, struct span field) {
    struct wire_field last = {0};
    for (struct occurrences all = {.span = field}; runs_next_occurrence(runs, &all, &last);)
        continue;
    return last;
}
