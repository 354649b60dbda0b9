#include "rpc/protobuf/merge.h"

#include "rpc/protobuf/scalar.h"
#include "rpc/protobuf/scratch.h"

#include <math.h>

__extension__ typedef __int128 int128;

/* The rank of NaN, and of an unset field that has presence. */
#define LAST_RANK ((int128)UINT64_MAX + 1)

struct entry {
    int128 rank; /* The lowest is the best. */
    size_t sequence;
    struct text bytes; /* Includes the tag. */
};

struct total {
    int128 integer; /* Wide enough that only the final total can overflow. */
    double real;
    bool is_set;
};

/* The value of a singular numeric field so far, while its message is being read. */
struct field_value {
    uint64_t value;
    bool is_set;
};

struct merger {
    const struct merge_plan *plan;
    struct string *out;
    struct scratch entries;
    size_t next_sequence;
    bool has_cutoff;
    int128 cutoff; /* No later entry of this rank or worse can be among the best. */
    struct total totals[MERGE_MAX_SUMS];
};

/* Returns NULL for an unknown field. A field with the wrong wire type counts as unknown. */
static const struct proto_field *field_of(const struct proto_message *type,
                                          const struct wire_field *occurrence) {
    const struct proto_field *field = proto_field_by_number(type, occurrence->number);
    return field && scalar_traits[field->type].wire_type == occurrence->type ? field : NULL;
}

/* The last occurrence of `wanted` wins. Another member of the same oneof clears the value. */
static void observe(struct field_value *current, const struct proto_field *wanted,
                    const struct proto_field *field, const struct wire_field *occurrence) {
    if (field == wanted)
        *current = (struct field_value){scalar_from_wire(field->type, occurrence->value), true};
    else if (field && field->slot == wanted->slot)
        *current = (struct field_value){0};
}

/* Maps every numeric type onto unsigned integers that are in the plan's order. */
static int128 rank_of(const struct merge_plan *plan, struct field_value by) {
    if (!by.is_set && plan->by->has_presence)
        return LAST_RANK;
    uint64_t value = by.value;
    const uint64_t sign = UINT64_C(1) << 63;
    enum proto_type type = plan->by->type;
    if (scalar_traits[type].kind == SCALAR_REAL) {
        double real = scalar_to_real(type, value);
        if (isnan(real))
            return LAST_RANK;
        uint64_t magnitude = scalar_from_real(PROTO_DOUBLE, fabs(real));
        value = real < 0 ? sign - magnitude : sign + magnitude;
    } else if (scalar_traits[type].kind == SCALAR_SIGNED) {
        value += sign;
    }
    return plan->is_ascending ? value : ~value;
}

static int compare_entries(const void *left, const void *right, void *unused) {
    const struct entry *a = left, *b = right;
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    return (a->sequence > b->sequence) - (a->sequence < b->sequence);
}

static void keep_best(struct merger *merger) {
    size_t top_k = merger->plan->top_k;
    scratch_sort(&merger->entries, 0, compare_entries, NULL);
    if (merger->entries.count <= top_k)
        return;
    merger->entries.count = top_k;
    merger->has_cutoff = true;
    merger->cutoff = ((const struct entry *)scratch_at(&merger->entries, top_k - 1))->rank;
}

/* Returns the entry's parse error, or NULL if it is valid. */
static const char *add_entry(struct merger *merger, struct text contents, struct text bytes) {
    const struct merge_plan *plan = merger->plan;
    struct wire_reader reader = {.rest = contents};
    struct field_value by = {0};
    for (struct wire_field occurrence; wire_next(&reader, &occurrence);)
        observe(&by, plan->by, field_of(plan->field->message, &occurrence), &occurrence);
    int128 rank = rank_of(plan, by);
    if (reader.error || (merger->has_cutoff && rank >= merger->cutoff))
        return reader.error;
    struct entry *entry = scratch_push(&merger->entries, 1);
    if (!entry) {
        merger->out->is_broken = true;
        return NULL;
    }
    *entry = (struct entry){rank, merger->next_sequence++, bytes};
    /* Sorting 2k entries once for every k that arrive costs O(log k) each. */
    if (merger->entries.count / 2 >= plan->top_k)
        keep_best(merger);
    return NULL;
}

static void add_to_total(struct total *total, enum proto_type type, uint64_t value) {
    total->is_set = true;
    if (scalar_traits[type].kind == SCALAR_REAL)
        total->real += scalar_to_real(type, value);
    else if (scalar_traits[type].kind == SCALAR_SIGNED)
        total->integer += (int64_t)value;
    else
        total->integer += value;
}

/* Also copies the fields that the plan does not name. Returns a parse error, or NULL if valid. */
static const char *add_reply(struct merger *merger, struct text reply) {
    const struct merge_plan *plan = merger->plan;
    struct wire_reader reader = {.rest = reply};
    struct field_value terms[MERGE_MAX_SUMS] = {0};
    struct wire_field occurrence;
    for (const char *start = reply.data; wire_next(&reader, &occurrence);
         start = reader.rest.data) {
        struct text bytes = {start, (size_t)(reader.rest.data - start)};
        const struct proto_field *field = field_of(plan->type, &occurrence);
        if (field && field == plan->field) {
            const char *error = add_entry(merger, occurrence.bytes, bytes);
            if (error)
                return error;
            continue;
        }
        bool is_summed = false;
        for (size_t i = 0; i < plan->sum_count; i++) {
            observe(&terms[i], plan->sums[i], field, &occurrence);
            is_summed |= field == plan->sums[i];
        }
        if (!is_summed)
            output_text(merger->out, bytes);
    }
    for (size_t i = 0; i < plan->sum_count; i++)
        if (terms[i].is_set)
            add_to_total(&merger->totals[i], plan->sums[i]->type, terms[i].value);
    return reader.error;
}

/* Returns false if the total overflows the field. */
static bool write_total(struct string *out, const struct proto_field *field,
                        const struct total *total) {
    int128 magnitude = total->integer < 0 ? -total->integer : total->integer;
    uint64_t value;
    if (scalar_traits[field->type].kind == SCALAR_REAL)
        value = scalar_from_real(field->type, total->real);
    else if (magnitude > UINT64_MAX ||
             !scalar_from_integer(field->type, total->integer < 0, (uint64_t)magnitude, &value))
        return false;
    wire_write_tag(out, field->number, scalar_traits[field->type].wire_type);
    scalar_write(out, field->type, value);
    return true;
}

static struct status merge(struct merger *merger, const struct text *replies, size_t reply_count) {
    const struct merge_plan *plan = merger->plan;
    for (size_t i = 0; i < reply_count; i++) {
        const char *error = add_reply(merger, replies[i]);
        if (error)
            return status_new(RPC_INTERNAL, "reply %zu of %zu is not a valid %.*s: %s", i + 1,
                              reply_count, TEXT_ARGS(plan->type->full_name), error);
    }
    keep_best(merger);
    const struct entry *entries = merger->entries.items;
    for (size_t i = 0; i < merger->entries.count; i++)
        output_text(merger->out, entries[i].bytes);
    for (size_t i = 0; i < plan->sum_count; i++) {
        const struct proto_field *field = plan->sums[i];
        if (merger->totals[i].is_set && !write_total(merger->out, field, &merger->totals[i]))
            return status_new(RPC_OUT_OF_RANGE, "the sum of \"%.*s\" is out of range for %s",
                              TEXT_ARGS(field->name), scalar_traits[field->type].name);
    }
    if (merger->out->is_broken)
        return status_new(RPC_RESOURCE_EXHAUSTED, "out of memory for merging replies");
    return (struct status){0};
}

struct status merge_apply(const struct merge_plan *plan, const struct text *replies,
                          size_t reply_count, struct string *merged) {
    struct merger merger = {.plan = plan, .out = merged};
    size_t start = merged->length;
    scratch_init(&merger.entries, sizeof(struct entry));
    struct status status = merge(&merger, replies, reply_count);
    if (status.code)
        output_rewind(merged, start);
    scratch_fini(&merger.entries);
    return status;
}
