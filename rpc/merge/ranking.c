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

/* Negative if `a` ranks before `b`. An absent value ranks last in either order. */
static int compare_keys(const struct merge_key *key, const struct value *a, const struct value *b) {
    if (a->kind == VALUE_ABSENT || b->kind == VALUE_ABSENT)
        return (a->kind == VALUE_ABSENT) - (b->kind == VALUE_ABSENT);
    return key->is_ascending ? value_compare(a, b) : value_compare(b, a);
}

static int compare_ranks(const void *left, const void *right, void *ranking) {
    const struct merge_plan *plan = ((struct ranking *)ranking)->merger->plan;
    const struct row *a = left, *b = right;
    int order = 0;
    for (size_t i = 0; i < plan->sort_key_count && !order; i++)
        order = compare_keys(&plan->keys[i], &a->keys[i], &b->keys[i]);
    return order ? order : (a->sequence > b->sequence) - (a->sequence < b->sequence);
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

/* Valid only while the ranking `is_full`. */
static const struct row *worst_row(const struct ranking *ranking) {
    return scratch_at(&ranking->rows, ranking->keep - 1);
}

/* Reads a row's keys. Returns false as soon as they show that it cannot be among the best. */
static bool read_keys(struct ranking *ranking, const struct item *entry, struct value *values) {
    struct merger *merger = ranking->merger;
    const struct merge_plan *plan = merger->plan;
    const struct row *worst = ranking->is_full ? worst_row(ranking) : NULL;
    int order = worst ? 0 : -1;
    for (size_t i = 0; i < key_count(plan) && order <= 0; i++) {
        const struct merge_key *key = &plan->keys[i];
        merger->format->read_value(merger, entry_in(ranking, key->column, entry), key->path,
                                   key->form, &values[i]);
        if (order == 0 && i < plan->sort_key_count)
            order = compare_keys(key, &values[i], &worst->keys[i]);
    }
    return order < 0;
}

static void add_row(struct ranking *ranking, const struct item *entry) {
    const struct merge_plan *plan = ranking->merger->plan;
    struct value values[MERGE_MAX_KEYS + 1];
    struct row *row =
        read_keys(ranking, entry, values) ? merger_push(ranking->merger, &ranking->rows) : NULL;
    if (!row)
        return;
    row->sequence = ranking->sequence++;
    memcpy(row->keys, values, key_count(plan) * sizeof *values);
    for (size_t i = 0; i < plan->column_count; i++)
        entries_of(row, plan)[i] = entry_in(ranking, i, entry)->encoded;
    /* Sorting 2k rows once for every k that arrive costs O(log k) for each. */
    if (ranking->rows.count / 2 >= ranking->keep)
        keep_best(ranking);
}

static void add_rows(struct ranking *ranking, const struct item *list) {
    struct merger *merger = ranking->merger;
    if (!merger_expect(merger, list, ITEM_LIST))
        return;
    bool may_skip = merger->format->skip_worse_entries && merger->plan->sort_key_count &&
                    merger->plan->column_count == 1;
    struct text rest = list->contents;
    for (struct item entry;
         merger_is_ok(merger) && merger->format->next_entry(merger, list, &rest, &entry);
         ranking->position++) {
        if (ranking->position == ranking->parallel_length)
            fail_unequal_lengths(merger);
        else
            add_row(ranking, &entry);
        if (may_skip && ranking->is_full)
            merger->format->skip_worse_entries(list, &rest, merger->plan->keys,
                                               worst_row(ranking)->keys);
    }
}

static void add_parallel_entries(struct ranking *ranking, const struct item *list) {
    merger_push_entries(ranking->merger, list, &ranking->parallel);
}

/* Calls `add` with each list that `path` leads to from `start`, in order. */
static void find_lists(struct ranking *ranking, const struct item *start,
                       const struct merge_node *path,
                       void (*add)(struct ranking *ranking, const struct item *list)) {
    struct merger *merger = ranking->merger;
    struct text rest = start->contents;
    if (start->shape == ITEM_NULL)
        return;
    if (!path)
        add(ranking, start);
    else if (merger_expect(merger, start, ITEM_OBJECT))
        for (struct item member; merger->format->next_member(merger, start, &rest, &member);)
            if (node_names(path, &member))
                find_lists(ranking, &member, path->child, add);
}

static void add_scope(struct ranking *ranking, const struct item *scope) {
    const struct merge_plan *plan = ranking->merger->plan;
    ranking->parallel.count = ranking->position = 0;
    ranking->parallel_length = SIZE_MAX;
    for (size_t i = 1; i < plan->column_count; i++) {
        find_lists(ranking, scope, plan->columns[i], add_parallel_entries);
        if (i == 1)
            ranking->parallel_length = ranking->parallel.count;
        else if (ranking->parallel.count != i * ranking->parallel_length)
            fail_unequal_lengths(ranking->merger);
    }
    find_lists(ranking, scope, plan->columns[0], add_rows);
    if (plan->column_count > 1 && ranking->position != ranking->parallel_length)
        fail_unequal_lengths(ranking->merger);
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
