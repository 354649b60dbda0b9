#include "rpc/protobuf/json/runs.h"

#include "rpc/protobuf/scalar.h"

/* A field in the wrong wire type is an unknown one. Either packing is right for any field. */
static bool accepts(const struct proto_field *field, enum wire_type type) {
    return type == scalar_traits[field->type].wire_type ||
           (type == WIRE_BYTES && field->is_repeated && scalar_is_packable(field->type));
}

bool runs_add(struct runs *runs, struct span *message, const struct proto_message *type,
              struct text piece, struct fault *fault) {
    struct wire_reader reader = {.rest = piece};
    struct run *run = NULL;
    struct wire_field occurrence;
    for (const char *start = piece.data; wire_next(&reader, &occurrence);
         start = reader.rest.data) {
        if (!fault_check_progress(fault))
            return false;
        const struct proto_field *field = proto_field_by_number(type, occurrence.number);
        if (!field || !accepts(field, occurrence.type)) {
            run = NULL;
            continue;
        }
        if (!run || run->field != field) {
            run = scratch_push(&runs->stack, 1);
            if (!run) {
                fault_set_no_memory(fault);
                return false;
            }
            *run = (struct run){.field = field, .start = (uint32_t)(start - runs->wire)};
        }
        run->length += (uint32_t)(reader.rest.data - start);
    }
    message->end = runs->stack.count;
    if (reader.error)
        fault_set(fault, "not a valid %.*s: %s", TEXT_ARGS(type->full_name), reader.error);
    return !reader.error;
}

static int compare_runs(const void *left, const void *right, void *fault) {
    const struct run *a = left, *b = right;
    fault_count_progress(fault); /* A sort cannot be stopped, but it can be interrupted. */
    if (a->field->slot != b->field->slot)
        return a->field->slot < b->field->slot ? -1 : 1;
    return (a->start > b->start) - (a->start < b->start);
}

void runs_sort(struct runs *runs, struct span message, struct fault *fault) {
    scratch_sort(&runs->stack, message.first, compare_runs, fault);
}

struct span runs_find(const struct runs *runs, struct span message, uint32_t number) {
    struct span span;
    const struct proto_field *field;
    do
        field = runs_next_field(runs, &message, &span);
    while (field && field->number != number);
    return span;
}
