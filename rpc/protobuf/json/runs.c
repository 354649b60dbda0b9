#include "rpc/protobuf/json/runs.h"

#include "rpc/protobuf/field_numbers.h"
#include "rpc/protobuf/scalar.h"

/* A field with the wrong wire type counts as unknown. Repeated scalars may be packed or not. */
static bool accepts(const struct proto_field *field, enum wire_type type) {
    return type == scalar_traits[field->type].wire_type ||
           (type == WIRE_BYTES && field->is_repeated && scalar_is_packable(field->type));
}

const struct proto_enum_value *runs_find_enum_value(const struct runs *runs,
                                                    const struct proto_enum *type, uint64_t value) {
    const struct proto_enum_value *named = proto_enum_by_number(type, (int32_t)value);
    /* An open enum may hold any number, such as flags, so its unknown numbers all count as 0. */
    if (!named)
        unknowns_add_number(runs->unknowns, UNKNOWN_NUMBER, type->full_name,
                            type->is_closed ? (uint32_t)value : 0);
    return named;
}

/* Rewrites a MessageSet item as an occurrence of its extension. Sets `bytes` to the item's message
 * field, including the tag. */
static void unwrap_item(struct wire_field *occurrence, struct text *bytes) {
    struct wire_reader reader = {.rest = occurrence->bytes};
    struct wire_field part;
    for (const char *start = reader.rest.data; wire_next(&reader, &part);
         start = reader.rest.data) {
        if (part.number == MESSAGE_SET_NUMBER && part.type == WIRE_VARINT)
            occurrence->number = (uint32_t)part.value;
        if (part.number == MESSAGE_SET_MESSAGE && part.type == WIRE_BYTES) {
            occurrence->type = WIRE_BYTES;
            *bytes = (struct text){start, (size_t)(reader.rest.data - start)};
        }
    }
}

bool runs_add(struct runs *runs, struct span *message, const struct proto_message *type,
              struct text piece, struct json_error *error) {
    struct wire_reader reader = {.rest = piece};
    struct run *run = NULL;
    struct wire_field occurrence;
    for (const char *start = piece.data; wire_next(&reader, &occurrence);
         start = reader.rest.data) {
        if (!json_check_progress(error))
            return false;
        struct text bytes = {start, (size_t)(reader.rest.data - start)};
        if (type->is_message_set) {
            run = NULL;
            if (occurrence.number == MESSAGE_SET_ITEM && occurrence.type == WIRE_GROUP)
                unwrap_item(&occurrence, &bytes);
        }
        const struct proto_field *field = proto_field_by_number(type, occurrence.number);
        if (!field)
            unknowns_add_number(runs->unknowns,
                                type->is_extendable ? UNKNOWN_EXTENSION : UNKNOWN_NUMBER,
                                type->full_name, occurrence.number);
        if (!field || !accepts(field, occurrence.type) ||
            runs_is_unknown_enum(runs, field, &occurrence)) {
            run = NULL;
            continue;
        }
        if (!run || run->field != field) {
            run = scratch_push(&runs->stack, 1);
            if (!run)
                return JSON_FAIL_NO_MEMORY(error);
            *run = (struct run){.field = field, .start = (uint32_t)(bytes.data - runs->wire)};
        }
        run->length += (uint32_t)bytes.length;
    }
    message->end = runs->stack.count;
    return !reader.error ||
           JSON_FAIL(error, "not a valid %.*s: %s", TEXT_ARGS(type->full_name), reader.error);
}

static int compare_runs(const void *left, const void *right, void *error) {
    const struct run *a = left, *b = right;
    json_count_progress(error); /* A sort cannot be cancelled, but it can yield. */
    if (a->field->slot != b->field->slot)
        return a->field->slot < b->field->slot ? -1 : 1;
    return (a->start > b->start) - (a->start < b->start);
}

void runs_sort(struct runs *runs, struct span message, struct json_error *error) {
    scratch_sort(&runs->stack, message.first, compare_runs, error);
}

struct span runs_find(const struct runs *runs, struct span message, uint32_t number) {
    struct span span;
    const struct proto_field *field;
    do
        field = runs_next_field(runs, &message, &span);
    while (field && field->number != number);
    return span;
}
