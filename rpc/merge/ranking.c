#include "rpc/merge/ranking.h"

/* The plan's keys are followed by a `struct text` for each of its columns. */
struct row {
    size_t sequence;
    struct value keys[];
};

static size_t key_count(const struct merge_plan *plan) {
    return plan->sort_key_count + plan->has_unique;
}

static struct text *entries_of(struct row *row, const struct merge_plan *plan) {
    return (struct text *)(row->keys + key_count(plan));
}

/* An absent key ranks last in either order. */
static int compare_ranks(const void *left, const void *right, void *ranking) {
    const struct merge_plan *plan = ((struct ranking *)ranking)->merger->plan;
    const struct row *a = left, *b = right;
    for (size_t i = 0; i < plan->sort_key_count; i++) {
        bool is_a_absent = a->keys[i].kind == VALUE_ABSENT,
             is_b_absent = b->keys[i].kind == VALUE_ABSENT;
        int order = is_a_absent || is_b_absent   ? is_a_absent - is_b_absent
                    : plan->keys[i].is_ascending ? value_compare(&a->keys[i], &b->keys[i])
                                                 : value_compare(&b->keys[i], &a->keys[i]);
        if (order)
            return order;
    }
    return (a->sequence > b->sequence) - (a->sequence < b->sequence);
}

static int compare_identities(const struct row *a, const struct row *b,
                              const struct merge_plan *plan) {
    const struct value *one = &a->keys[plan->sort_key_count],
                       *other = &b->keys[plan->sort_key_count];
    if (one->kind == VALUE_ABSENT && other->kind == VALUE_ABSENT) /* Such rows are all distinct. */
        return (a->sequence > b->sequence) - (a->sequence < b->sequence);
    return value_compare(one, other);
}

static int compare_identities_then_ranks(const void *left, const void *right, void *ranking) {
    int order = compare_identities(left, right, ((struct ranking *)ranking)->merger->plan);
    return order ? order : compare_ranks(left, right, ranking);
}

static void drop_duplicates(struct ranking *ranking) {
    struct scratch *rows = &ranking->rows;
    size_t kept = 0;
    scratch_sort(rows, 0, compare_identities_then_ranks, ranking);
    for (size_t i = 0; i < rows->count; i++)
        if (!kept || compare_identities(scratch_at(rows, kept - 1), scratch_at(rows, i),
                                        ranking->merger->plan))
            memmove(scratch_at(rows, kept++), scratch_at(rows, i), rows->item_size);
    rows->count = kept;
}

static void keep_best(struct ranking *ranking) {
    if (ranking->merger->plan->has_unique)
        drop_duplicates(ranking);
    scratch_sort(&ranking->rows, 0, compare_ranks, ranking);
    ranking->rows.count = size_min(ranking->rows.count, ranking->keep);
    ranking->is_full = ranking->rows.count == ranking->keep;
}

static void fail_unequal_lengths(struct merger *merger) {
    merger_fail(merger, RPC_INTERNAL, "the arrays of `field` and `with` differ in length");
}

static const struct item *entry_in(const struct ranking *ranking, size_t column,
                                   const struct item *first) {
    if (column == 0)
        return first;
    return scratch_at(&ranking->parallel,
                      (column - 1) * ranking->parallel_length + ranking->position);
}

static void add_row(struct ranking *ranking, const struct item *entry) {
    struct merger *merger = ranking->merger;
    const struct merge_plan *plan = merger->plan;
    struct scratch *rows = &ranking->rows;
    struct row *row = merger_push(merger, rows);
    if (!row)
        return;
    row->sequence = ranking->sequence++;
    for (size_t i = 0; i < key_count(plan); i++)
        merger_read(merger, entry_in(ranking, plan->keys[i].column, entry), plan->keys[i].path,
                    false, &row->keys[i]);
    if (ranking->is_full && compare_ranks(row, scratch_at(rows, ranking->keep - 1), ranking) > 0) {
        rows->count--;
        return;
    }
    for (size_t i = 0; i < plan->column_count; i++)
        entries_of(row, plan)[i] = entry_in(ranking, i, entry)->encoded;
    /* Sorting 2k rows once for every k that arrive costs O(log k) for each. */
    if (rows->count / 2 >= ranking->keep)
        keep_best(ranking);
}

static void add_rows(struct visitor *visitor, const struct item *list) {
    struct ranking *ranking = CONTAINER_OF(visitor, struct ranking, visitor);
    struct merger *merger = ranking->merger;
    if (!list || !merger_expect(merger, list, ITEM_LIST))
        return;
    struct text rest = list->contents;
    for (struct item entry;
         merger_is_ok(merger) && merger->format->next_entry(merger, list, &rest, &entry);
         ranking->position++) {
        if (ranking->position == ranking->parallel_length)
            fail_unequal_lengths(merger);
        else
            add_row(ranking, &entry);
    }
}

static void add_parallel_entries(struct visitor *visitor, const struct item *list) {
    struct ranking *ranking = CONTAINER_OF(visitor, struct ranking, visitor);
    if (list)
        merger_push_entries(ranking->merger, list, &ranking->parallel);
}

static void add_scope(struct ranking *ranking, const struct item *scope) {
    struct merger *merger = ranking->merger;
    const struct merge_plan *plan = merger->plan;
    ranking->parallel.count = ranking->position = 0;
    ranking->parallel_length = SIZE_MAX;
    ranking->visitor.visit = add_parallel_entries;
    for (size_t i = 1; i < plan->column_count; i++) {
        merger_visit(merger, scope, plan->columns[i], &ranking->visitor);
        if (i == 1)
            ranking->parallel_length = ranking->parallel.count;
        else if (ranking->parallel.count != i * ranking->parallel_length)
            fail_unequal_lengths(merger);
    }
    ranking->visitor.visit = add_rows;
    merger_visit(merger, scope, plan->columns[0], &ranking->visitor);
    if (plan->column_count > 1 && ranking->position != ranking->parallel_length)
        fail_unequal_lengths(merger);
}

void ranking_select(struct ranking *ranking, const struct item *scopes, size_t count) {
    ranking->rows.count = 0;
    ranking->is_full = false;
    for (size_t i = 0; i < count && merger_is_ok(ranking->merger); i++)
        add_scope(ranking, &scopes[i]);
    keep_best(ranking);
}

struct text ranking_entry(const struct ranking *ranking, size_t row, size_t column) {
    return entries_of(scratch_at(&ranking->rows, row), ranking->merger->plan)[column];
}

void ranking_init(struct ranking *ranking, struct merger *merger, size_t keep) {
    const struct merge_plan *plan = merger->plan;
    ranking->merger = merger;
    ranking->keep = keep;
    ranking->sequence = 0;
    scratch_init(&ranking->rows, sizeof(struct row) + key_count(plan) * sizeof(struct value) +
                                     plan->column_count * sizeof(struct text));
    scratch_init(&ranking->parallel, sizeof(struct item));
}

void ranking_fini(struct ranking *ranking) {
    scratch_fini(&ranking->rows);
    scratch_fini(&ranking->parallel);
}
