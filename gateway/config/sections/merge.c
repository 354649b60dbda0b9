/* A route's `merge`. */
#include "gateway/config/sections/sections.h"

enum { MAX_TOP_K = 1000000000 };

#define RANKING_EXAMPLE "`{top_k: 10, field: hits, by: score}`"

static bool is_path(struct text path) {
    if (text_equals(path, TEXT(".")))
        return true;
    for (size_t count = 0; path.data; count++)
        if (!text_split(&path, '.').length || count == MERGE_MAX_PATH)
            return false;
    return true;
}

/* `path` points to a field of `item`. Returns absent text if it is not set. A leading "/" is
 * allowed. */
static struct text read_rooted_path(struct loader *loader, const struct config_item *item,
                                    const char *const *path) {
    if (!*path)
        return (struct text){0};
    if (!is_path(text_of(*path + (**path == '/'))))
        loader_error(loader, config_line(item, path),
                     "\"%s\" is not a path; write up to %d field names with dots between them, as "
                     "in result.hits",
                     *path, MERGE_MAX_PATH);
    return text_of(*path);
}

static struct text read_path(struct loader *loader, const struct config_item *item,
                             const char *const *path) {
    if (*path && **path == '/')
        loader_error(loader, config_line(item, path),
                     "\"%s\" cannot start with \"/\", which is only for sum, max, min, any, all "
                     "and last; write field names with dots between them, as in result.hits",
                     *path);
    return read_rooted_path(loader, item, path);
}

static struct text read_request_path(struct loader *loader, const struct config_item *item,
                                     const char *const *path) {
    if (*path && strcmp(*path, ".") == 0)
        loader_error(loader, config_line(item, path),
                     "from must name a field of the request, such as limit or page.size");
    return read_path(loader, item, path);
}

static struct text read_entry(struct loader *loader, const struct merge_field_config *entry) {
    return read_path(loader, &entry->item, &entry->field);
}

static void read_ranking(struct loader *loader, struct merge_config *merge) {
    struct merge_rules *rules = &merge->rules;
    struct text *with = loader_allocate(loader, merge->with.count, sizeof *with);
    for (size_t i = 0; i < merge->with.count; i++)
        with[i] = read_entry(loader, &merge->with.at[i]);
    struct merge_sort_key *by = loader_allocate(loader, merge->by.count + 1, sizeof *by);
    for (size_t i = 0; i < merge->by.count; i++) {
        const struct merge_field_config *key = &merge->by.at[i];
        enum order order = config_line(&key->item, &key->order) ? key->order : merge->order;
        by[i] =
            (struct merge_sort_key){read_entry(loader, key), order == ORDER_ASCENDING, key->form};
    }
    if (merge->with.count && !merge->by.count)
        by[0] = (struct merge_sort_key){TEXT("."), .is_ascending = merge->order == ORDER_ASCENDING};
    rules->field = read_path(loader, &merge->item, &merge->field);
    rules->unique = read_path(loader, &merge->item, &merge->unique);
    rules->with = with;
    rules->with_count = merge->with.count;
    rules->by = by;
    rules->by_count = merge->by.count ? merge->by.count : merge->with.count > 0;
}

static void read_paging(struct loader *loader, struct merge_config *merge) {
    struct merge_rules *rules = &merge->rules;
    const struct top_k_config *top_k = &merge->top_k;
    rules->limit_from = read_request_path(loader, &top_k->item, &top_k->from);
    rules->offset_from = read_request_path(loader, &merge->offset.item, &merge->offset.from);
    rules->default_limit = top_k->default_count;
    if (!top_k->from && !merge->offset.from)
        return;
    rules->max_end = top_k->max;
    if (top_k->default_count > top_k->max)
        loader_error(loader, top_k->item.line,
                     "a page of %zu entries is over top_k.max; raise that from %zu",
                     top_k->default_count, top_k->max);
    if (!top_k->from)
        loader_warn(loader, merge->offset.item.line,
                    "without top_k.from, the gateway cannot ask a shard for enough entries, so "
                    "each shard must return all that it has");
}

static void read_reducers(struct loader *loader, struct merge_config *merge) {
    struct merge_reducer *reducers = NULL;
    size_t count = 0;
    for (size_t action = 0; action < MERGE_REDUCER_COUNT; action++)
        count += merge->reducers[action].count;
    merge->rules.reducers = reducers = loader_allocate(loader, count, sizeof *reducers);
    merge->rules.reducer_count = count;
    for (enum merge_action action = 0; action < MERGE_REDUCER_COUNT; action++)
        for (size_t i = 0; i < merge->reducers[action].count; i++) {
            const struct merge_field_config *entry = &merge->reducers[action].at[i];
            *reducers++ = (struct merge_reducer){
                action, read_rooted_path(loader, &entry->item, &entry->field)};
        }
}

static void check_length(struct loader *loader, struct merge_config *merge, const void *list,
                         size_t count, const char *key, int limit) {
    if (count > (size_t)limit)
        loader_error(loader, config_line(&merge->item, list),
                     "%s has too many fields; name at most %d", key, limit);
}

/* Returns a key that the ranking needs and lacks, or NULL. */
static const char *find_missing_key(struct merge_config *merge) {
    bool is_ordered = merge->by.count || merge->with.count,
         has_top_k = config_is_set(&merge->top_k.item);
    bool needs_order =
        has_top_k || config_is_set(&merge->offset.item) || config_line(&merge->item, &merge->order);
    if (!merge->field)
        return is_ordered || needs_order || merge->unique ? "field" : NULL;
    if (!is_ordered && (needs_order || !merge->unique))
        return "by";
    return config_is_set(&merge->offset.item) && !has_top_k ? "top_k" : NULL;
}

/* Compiling the rules without types finds those that contradict each other. */
static void check_rules(struct loader *loader, const struct merge_config *merge) {
    struct merge_plan *plan;
    struct status status = merge_plan_new(&merge->rules, NULL, NULL, &plan);
    if (status.code != RPC_OK)
        loader_error(loader, merge->item.line, "merge: %s", status_message(&status).data);
    status_fini(&status);
    merge_plan_release(plan);
}

static void check_merge(struct loader *loader, void *item) {
    struct merge_config *merge = item;
    size_t error_count = loader->error_count;
    const char *missing = find_missing_key(merge);
    if (missing) {
        loader_error(loader, merge->item.line,
                     "merge lacks \"%s\"; write it as in " RANKING_EXAMPLE, missing);
        return;
    }
    check_length(loader, merge, &merge->by, merge->by.count, "by", MERGE_MAX_KEYS);
    check_length(loader, merge, &merge->with, merge->with.count, "with", MERGE_MAX_WITH);
    for (enum merge_action action = 0; action < MERGE_REDUCER_COUNT; action++)
        check_length(loader, merge, &merge->reducers[action], merge->reducers[action].count,
                     merge_reducer_name(action), MERGE_MAX_REDUCERS);
    merge->rules.each = read_path(loader, item, &merge->each);
    merge->rules.keeps_last_of_others = merge->others == OTHERS_LAST;
    read_ranking(loader, merge);
    read_paging(loader, merge);
    read_reducers(loader, merge);
    merge->has_rules = merge->each || merge->field || merge->rules.reducer_count;
    if (!merge->has_rules && !config_line(item, &merge->others))
        return;
    if (config_line(item, &merge->kind) && merge->kind != MERGE_CONCAT)
        loader_error(loader, config_line(item, &merge->kind),
                     "rules such as top_k and sum work on concatenated replies; remove \"kind\"");
    merge->kind = MERGE_CONCAT;
    if (loader->error_count == error_count)
        check_rules(loader, merge);
}

static void check_top_k(struct loader *loader, void *item) {
    const struct top_k_config *top_k = item;
    if (!top_k->default_count && !top_k->from)
        loader_error(
            loader, top_k->item.line,
            "top_k lacks a count; write `top_k: 10`, or `top_k: {from: limit, default: 10}`");
}

static const struct option top_k_options[] = {
    {"default", offsetof(struct top_k_config, default_count), &count_type, .min = 1,
     .max = MAX_TOP_K,
     .help = "How many entries to keep, unless the request sets `from`. Without it, as many as "
             "`max` allows."},
    {"from", offsetof(struct top_k_config, from), &text_type,
     .help = "The request's field that holds the page size. Each shard gets the offset plus that "
             "size there."},
    {"max", offsetof(struct top_k_config, max), &count_type, "10000", .min = 1, .max = MAX_TOP_K,
     .help = "With `from` or `offset`, a page that ends past this position is INVALID_ARGUMENT."},
};
static const struct section top_k_section = {"top_k", "top_k: {from: limit, default: 10}",
                                             OPTIONS(struct top_k_config, top_k_options),
                                             .has_shorthand = true, .check = check_top_k};

static const struct option offset_options[] = {
    {"from", offsetof(struct offset_config, from), &text_type, .is_required = true,
     .help = "The request's field that holds the offset. Each shard gets 0 there."},
};
static const struct section offset_section = {"offset", "offset: {from: offset}",
                                              OPTIONS(struct offset_config, offset_options)};

static const struct option key_options[] = {
    {"field", offsetof(struct merge_field_config, field), &text_type, .is_required = true,
     .help = "A number, string or bytes within each entry, or `.` for the entry itself."},
    {"order", offsetof(struct merge_field_config, order), &keyword_type,
     KEYWORDS("descending", "ascending"),
     .help = "The order for this key, if it is not the merge's `order`."},
    {"as", offsetof(struct merge_field_config, form), &keyword_type, "text",
     KEYWORDS("text", "number", "time", "bytes"),
     .help = "For JSON replies, what a string here holds: plain text, a number, an RFC 3339 time, "
             "or base64."},
};
static const struct section key_section = {
    "a sort key", "by: [score, {field: id, order: ascending}]",
    OPTIONS(struct merge_field_config, key_options), .has_shorthand = true};

static const struct option field_options[] = {
    {"field", offsetof(struct merge_field_config, field), &text_type, .is_required = true,
     .help = "The path of a field of the reply."},
};
static const struct section field_section = {"a field", "sum: [total]",
                                             OPTIONS(struct merge_field_config, field_options),
                                             .has_shorthand = true};

#define FIELD_LIST(member) \
    offsetof(struct merge_config, member), .section = &field_section, .shape = SHAPE_LIST

static const struct option merge_options[] = {
    {"kind", offsetof(struct merge_config, kind), &keyword_type, "one",
     KEYWORDS("one", "concat", "stream"),
     .help = "Return the earliest success (`one`), join the replies (`concat`), or pass on each "
             "message (`stream`). The keys below imply `concat`."},
    {"field", offsetof(struct merge_config, field), &text_type,
     .help = "The path of the reply's list to rank, such as `result.hits`."},
    {"by", offsetof(struct merge_config, by), .section = &key_section, .shape = SHAPE_LIST,
     .help = "What ranks the entries of `field`. Later keys break ties."},
    {"order", offsetof(struct merge_config, order), &keyword_type, "descending",
     KEYWORDS("descending", "ascending"),
     .help = "Whether the largest values rank first, or the smallest, as for distances."},
    {"top_k", offsetof(struct merge_config, top_k), .section = &top_k_section,
     .help = "How many of the ranked entries to keep. Without it, all are kept."},
    {"offset", offsetof(struct merge_config, offset), .section = &offset_section,
     .help = "How many of the ranked entries to skip."},
    {"unique", offsetof(struct merge_config, unique), &text_type,
     .help = "Keep only the best entry for each value of this field."},
    {"with", FIELD_LIST(with),
     .help = "Arrays that are parallel to `field`, and keep the same positions. `field` then ranks "
             "itself, and `by` and `unique` name arrays."},
    {"each", offsetof(struct merge_config, each), &text_type,
     .help = "A list whose entries are merged position by position, for a batch of queries. Other "
             "paths start at an entry. A path under `sum` and the like may begin with `/` to start "
             "at the reply."},
    {"sum", FIELD_LIST(reducers[MERGE_SUM]), .help = "Numbers to add up across the replies."},
    {"max", FIELD_LIST(reducers[MERGE_MAX]),
     .help = "Numbers or times of which to keep the largest."},
    {"min", FIELD_LIST(reducers[MERGE_MIN]),
     .help = "Numbers or times of which to keep the smallest."},
    {"any", FIELD_LIST(reducers[MERGE_ANY]), .help = "Booleans that are true if any reply's is."},
    {"all", FIELD_LIST(reducers[MERGE_ALL]), .help = "Booleans that are true if every reply's is."},
    {"last", FIELD_LIST(reducers[MERGE_LAST]),
     .help = "Fields of any type to take whole from the last reply."},
    {"others", offsetof(struct merge_config, others), &keyword_type, "fail",
     KEYWORDS("fail", "last"),
     .help = "If several replies set a number that no rule covers, fail the call, or keep the last "
             "value."},
};
const struct section merge_section = {"merge", "merge: concat",
                                      OPTIONS(struct merge_config, merge_options),
                                      .check = check_merge, .has_shorthand = true};
