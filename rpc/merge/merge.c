#include "rpc/merge/merge.h"

#include "rpc/merge/ranking.h"

/* Each working array may take this much, plus four times limits.message_size. */
enum { MIN_MEMORY_LIMIT = 16 << 20, QUOTED_NAME_SIZE = 100 };

/* The path to the field that is being merged, for error messages. It lives on the C stack. */
struct location {
    const struct location *parent;
    struct text name;
    size_t depth;
};

struct walk {
    struct merger merger;
    struct ranking ranking;
    size_t offset;
};

/* `items` are the occurrences of one field in all the replies, in order. `node` may be NULL. */
static void merge_field(struct walk *walk, const struct merge_node *node, struct item *items,
                        size_t count, const struct location *location);

static void add_path(struct string *out, const struct location *location) {
    if (location->parent)
        add_path(out, location->parent);
    string_add(out, location->parent && location->parent->parent ? TEXT(".") : TEXT(""));
    string_add(out, text_clip(location->name, QUOTED_NAME_SIZE));
}

/* Fails with the message: BEFORE "PATH" AFTER DETAIL. */
static void fail_at(struct walk *walk, const struct location *location, enum rpc_code code,
                    const char *before, const char *after, const char *detail) {
    struct string path = {0};
    add_path(&path, location);
    merger_fail(&walk->merger, code, "%s\"%s\" %s%s", before, path.length ? path.data : ".", after,
                detail);
    string_fini(&path);
}

/* Objects. */

static int compare_names(const struct item *a, const struct item *b) {
    if (a->number != b->number)
        return a->number < b->number ? -1 : 1;
    if (a->name.data && a->bits != b->bits)
        return a->bits < b->bits ? -1 : 1;
    return proto_name_compare(a->name, b->name);
}

static int compare_positions(const void *left, const void *right, void *unused) {
    const struct item *a = left, *b = right;
    if (a->group != b->group)
        return a->group < b->group ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

static int compare_names_then_positions(const void *left, const void *right, void *unused) {
    int order = compare_names(left, right);
    return order ? order : compare_positions(left, right, NULL);
}

/* Brings each field's occurrences together. JSON keeps the order in which names first appear.
 * Protobuf keeps the order in which they last appear, which decides the member of a oneof. */
static void group_members(struct scratch *members, bool is_protobuf) {
    scratch_sort(members, 0, compare_names_then_positions, NULL);
    struct item *items = members->items;
    for (size_t start = 0, end = 0; start < members->count; start = end) {
        while (end < members->count && compare_names(&items[start], &items[end]) == 0)
            end++;
        for (size_t i = start; i < end; i++)
            items[i].group = items[is_protobuf ? end - 1 : start].position;
    }
    scratch_sort(members, 0, compare_positions, NULL);
}

/* A reducer on a JSON object applies to each of its members, as it does to a protobuf map. */
static const struct merge_node *rule_for(const struct merge_node *parent,
                                         const struct item *member) {
    if (!parent || parent->action != MERGE_NESTED)
        return parent;
    const struct merge_node *node = parent->child;
    while (node && !node_names(node, member))
        node = node->sibling;
    return node;
}

/* Copies the protobuf lists that have no rule, and collects the other members. */
static void collect_members(struct merger *merger, const struct merge_node *node,
                            const struct item *object, struct scratch *members) {
    const struct merge_format *format = merger->format;
    struct text rest = object->contents;
    for (struct item member;
         merger_is_ok(merger) && format->next_member(merger, object, &rest, &member);) {
        const struct merge_node *rule = rule_for(node, &member);
        if (!rule && member.shape == ITEM_LIST && format->is_protobuf) {
            format->write(merger, &member);
            continue;
        }
        if (rule && rule->action == MERGE_LAST && format->is_protobuf)
            member.name = (struct text){0}; /* A map is taken whole, and not key by key. */
        member.position = members->count;
        struct item *added = merger_push(merger, members);
        if (added)
            *added = member;
    }
}

static void merge_objects(struct walk *walk, const struct merge_node *node,
                          const struct item *objects, size_t count,
                          const struct location *location) {
    struct merger *merger = &walk->merger;
    if (location->depth > WIRE_MAX_DEPTH) {
        merger_fail(merger, RPC_INTERNAL, "messages are nested over %d levels deep",
                    WIRE_MAX_DEPTH);
        return;
    }
    struct scratch members;
    scratch_init(&members, sizeof(struct item));
    size_t mark = merger->format->begin(merger, objects);
    for (size_t i = 0; i < count && merger_expect(merger, &objects[i], ITEM_OBJECT); i++)
        collect_members(merger, node, &objects[i], &members);
    group_members(&members, merger->format->is_protobuf);
    struct item *items = members.items;
    for (size_t start = 0, end = 0; start < members.count && merger_is_ok(merger); start = end) {
        while (end < members.count && items[end].group == items[start].group)
            end++;
        struct item *first = &items[start];
        struct location field = {location, first->field ? first->field->name : first->name,
                                 location->depth + 1};
        struct location map_entry = {&field, first->name, field.depth};
        bool has_text_key =
            first->field && first->name.data && first->type->fields->type == PROTO_STRING;
        merge_field(walk, rule_for(node, first), first, end - start,
                    has_text_key ? &map_entry : &field);
    }
    merger->format->end(merger, objects, mark);
    scratch_fini(&members);
}

/* Lists. */

static void join_lists(struct merger *merger, const struct item *lists, size_t count) {
    size_t mark = merger->format->begin(merger, lists);
    for (const struct item *list = lists; list < lists + count; list++) {
        struct text rest = list->contents;
        for (struct item entry; merger->format->next_entry(merger, list, &rest, &entry);)
            merger->format->write_entry(merger, list, entry.encoded);
    }
    merger->format->end(merger, lists, mark);
}

static void write_page(struct walk *walk, const struct item *list, size_t column) {
    struct merger *merger = &walk->merger;
    size_t mark = merger->format->begin(merger, list);
    for (size_t row = walk->offset; row < walk->ranking.rows.count; row++)
        merger->format->write_entry(merger, list, ranking_entry(&walk->ranking, row, column));
    merger->format->end(merger, list, mark);
}

static void merge_by_position(struct walk *walk, const struct merge_node *node,
                              const struct item *lists, size_t count,
                              const struct location *location) {
    struct merger *merger = &walk->merger;
    struct scratch entries, column;
    scratch_init(&entries, sizeof(struct item));
    scratch_init(&column, sizeof(struct item));
    for (size_t i = 0; i < count; i++)
        merger_push_entries(merger, &lists[i], &entries);
    const struct item *all = entries.items;
    size_t length = entries.count / merger->reply_count;
    for (size_t i = 0; i < entries.count && merger_is_ok(merger); i++)
        if (!length || all[i].reply != i / length)
            fail_at(walk, location, RPC_INTERNAL, "the replies differ in how many entries ", "has",
                    "");
    size_t mark = merger_is_ok(merger) ? merger->format->begin(merger, lists) : 0;
    for (size_t i = 0; i < length && merger_is_ok(merger); i++) {
        column.count = 0;
        for (struct item *added;
             column.count < merger->reply_count && (added = merger_push(merger, &column));)
            *added = all[(column.count - 1) * length + i];
        merge_field(walk, node->child, column.items, column.count,
                    &(struct location){.depth = location->depth + 1});
    }
    if (merger_is_ok(merger))
        merger->format->end(merger, lists, mark);
    scratch_fini(&entries);
    scratch_fini(&column);
}

/* Reducers. */

/* True if a reply that lacks the field counts as having its zero. */
static bool has_implicit_zero(const struct item *item) {
    return item->field && !item->field->has_presence && !item->name.data;
}

/* Drops each occurrence that a later one in the same reply overrides. Returns the new count. */
static size_t keep_last_of_each_reply(struct item *items, size_t count) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (i + 1 == count || items[i + 1].reply != items[i].reply)
            items[kept++] = items[i];
    return kept;
}

static void reduce_last(struct merger *merger, const struct item *items, size_t count) {
    size_t reply = has_implicit_zero(items) ? merger->reply_count - 1 : items[count - 1].reply;
    for (size_t i = merger->format->is_protobuf ? 0 : count - 1; i < count; i++)
        if (items[i].reply == reply)
            merger->format->write(merger, &items[i]);
}

static void reduce_sum(struct walk *walk, const struct item *items, size_t count,
                       const struct location *location) {
    struct merger *merger = &walk->merger;
    struct total total = {.is_integer = true};
    for (size_t i = 0; i < count; i++) {
        struct value value;
        merger->format->read_value(merger, &items[i], NULL, MERGE_AS_NUMBER, &value);
        if (value.kind != VALUE_NUMBER && value.kind != VALUE_ABSENT)
            fail_at(walk, location, RPC_INTERNAL, "", "is not a number", "");
        total.is_integer &= value.is_integer;
        total.integer += value.is_integer ? (int128)value.number : 0;
        total.nanos += value.nanos;
        total.real += (double)value.number;
    }
    const char *type = NULL;
    if (count == 1)
        merger->format->write(merger, items);
    else if ((type = merger->format->write_total(merger, items, &total)))
        fail_at(walk, location, RPC_OUT_OF_RANGE, "the sum of ", "is out of range for ", type);
}

/* `any` is the maximum of booleans, and `all` is their minimum. */
static void reduce_extreme(struct walk *walk, enum merge_action action, const struct item *items,
                           size_t count, const struct location *location) {
    struct merger *merger = &walk->merger;
    bool wants_boolean = action == MERGE_ANY || action == MERGE_ALL;
    int sign = action == MERGE_MAX || action == MERGE_ANY ? 1 : -1;
    struct value best = {.kind = VALUE_ABSENT};
    const struct item *chosen = items;
    if (has_implicit_zero(items) && count < merger->reply_count) {
        best.kind = wants_boolean ? VALUE_BOOLEAN : VALUE_NUMBER;
        chosen = NULL;
    }
    for (size_t i = 0; i < count; i++) {
        struct value value;
        merger->format->read_value(merger, &items[i], NULL, MERGE_AS_NUMBER, &value);
        if ((value.kind == VALUE_BOOLEAN) != wants_boolean)
            fail_at(walk, location, RPC_INTERNAL, "", "is not ",
                    wants_boolean ? "true or false" : "a number");
        if (value.kind != VALUE_ABSENT &&
            (best.kind == VALUE_ABSENT || sign * value_compare(&value, &best) > 0)) {
            best = value;
            chosen = &items[i];
        }
    }
    if (chosen)
        merger->format->write(merger, chosen);
}

/* Fields. */

static bool is_container(const struct item *item) {
    return item->shape == ITEM_OBJECT || item->shape == ITEM_LIST;
}

static void merge_without_rule(struct walk *walk, const struct item *items, size_t count,
                               const struct location *location) {
    struct merger *merger = &walk->merger;
    const struct item *last = &items[count - 1], *first_number = NULL;
    for (const struct item *item = items; item <= last; item++) {
        if (item->shape != last->shape && (is_container(item) || is_container(last))) {
            fail_at(walk, location, RPC_INTERNAL, "", "has different types in different replies",
                    "");
            return;
        }
        first_number = !first_number && item->shape == ITEM_NUMBER ? item : first_number;
    }
    if (last->shape == ITEM_NUMBER && first_number->reply != last->reply &&
        !merger->plan->keeps_last_of_others)
        fail_at(walk, location, RPC_FAILED_PRECONDITION, "several replies set the number ",
                "and no merge rule covers it; list it under sum, max, min or last, or set `others: "
                "last`",
                "");
    else if (last->shape == ITEM_OBJECT && (count > 1 || merger->format->is_protobuf))
        merge_objects(walk, NULL, items, count, location);
    else if (last->shape == ITEM_LIST && count > 1)
        join_lists(merger, items, count);
    else
        merger->format->write(merger, last);
}

static size_t drop_nulls(struct item *items, size_t count) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (items[i].shape != ITEM_NULL)
            items[kept++] = items[i];
    return kept;
}

static void merge_field(struct walk *walk, const struct merge_node *node, struct item *items,
                        size_t count, const struct location *location) {
    struct merger *merger = &walk->merger;
    count = drop_nulls(items, count);
    if (count && node == merger->plan->scope && merger->plan->column_count)
        ranking_select(&walk->ranking, items, count);
    if (!merger_is_ok(merger))
        return;
    if (count == 0)
        merger->format->write(merger, items);
    else if (!node || (node->action == MERGE_NESTED && !node->child))
        merge_without_rule(walk, items, count, location);
    else if (node->action == MERGE_EACH)
        merge_by_position(walk, node, items, count, location);
    else if (node->action == MERGE_RANKED)
        write_page(walk, items, node->column);
    else if (node->action == MERGE_LAST)
        reduce_last(merger, items, count);
    else if (node->action == MERGE_NESTED || items->shape == ITEM_OBJECT)
        merge_objects(walk, node, items, count, location);
    else if (node->action == MERGE_SUM)
        reduce_sum(walk, items, keep_last_of_each_reply(items, count), location);
    else
        reduce_extreme(walk, node->action, items, keep_last_of_each_reply(items, count), location);
}

struct status merge_apply(const struct merge_plan *plan, struct merge_page page,
                          const struct text *replies, size_t reply_count, size_t message_size,
                          struct string *out) {
    struct walk walk;
    struct merger *merger = &walk.merger;
    *merger = (struct merger){.plan = plan,
                              .format = plan->type ? &protobuf_format : &json_format,
                              .out = out,
                              .reply_count = reply_count,
                              .memory_limit = MIN_MEMORY_LIMIT + 4 * message_size};
    walk.offset = page.offset;
    ranking_init(&walk.ranking, merger, page.end);
    struct scratch documents;
    scratch_init(&documents, sizeof(struct item));
    for (size_t i = 0; i < reply_count && merger_is_ok(merger); i++) {
        struct item *document = merger_push(merger, &documents);
        if (document && merger->format->open(merger, replies[i], plan->type, document))
            document->reply = i;
    }
    /* Outside `each`, a path needs a leading slash. */
    struct location top = {.name = plan->scope == &plan->root ? TEXT("") : TEXT("/")};
    if (merger_is_ok(merger))
        merge_field(&walk, &plan->root, documents.items, reply_count, &top);
    if (out->is_broken)
        merger_fail_no_memory(merger);
    if (!merger_is_ok(merger))
        string_fini(out);
    scratch_fini(&documents);
    ranking_fini(&walk.ranking);
    arena_fini(&merger->texts);
    return merger->status;
}
