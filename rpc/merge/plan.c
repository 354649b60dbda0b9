#include "rpc/merge/plan.h"

#include "rpc/merge/protobuf_types.h"

#include <stdlib.h>

enum { MAX_CANDIDATES = 20 };

/* The kinds of field that rules need. */

static bool is_message(const struct proto_field *field) {
    return !field->is_repeated && protobuf_value_kind(field) == VALUE_ABSENT;
}

static bool is_array(const struct proto_field *field) {
    return field->is_repeated && !field->is_map;
}

static bool is_message_list(const struct proto_field *field) {
    return is_array(field) && protobuf_value_kind(field) == VALUE_ABSENT;
}

static bool is_value_list(const struct proto_field *field) {
    return is_array(field) && protobuf_value_kind(field) != VALUE_ABSENT;
}

static bool is_value(const struct proto_field *field) {
    return !field->is_repeated && protobuf_value_kind(field) != VALUE_ABSENT;
}

static bool is_number(const struct proto_field *field) {
    return protobuf_is_number_map(field) || (!field->is_repeated && protobuf_is_number(field));
}

static bool is_summable(const struct proto_field *field) {
    return is_number(field) && !(field->message && field->message->well_known == PROTO_TIMESTAMP);
}

static bool is_boolean(const struct proto_field *field) {
    return !field->is_repeated && protobuf_value_kind(field) == VALUE_BOOLEAN;
}

static bool is_integer(const struct proto_field *field) {
    enum scalar_kind kind = scalar_traits[protobuf_unwrap(field)->type].kind;
    return !field->is_repeated && (kind == SCALAR_SIGNED || kind == SCALAR_UNSIGNED);
}

static bool is_anything(const struct proto_field *field) {
    return true;
}

struct requirement {
    const char *key, *description;
    bool (*is_met_by)(const struct proto_field *field);
};

#define A_VALUE "a singular number, string, bytes, enum or bool"

static const struct requirement reducers[MERGE_REDUCER_COUNT] = {
    [MERGE_SUM] = {"sum", "a singular number", is_summable},
    [MERGE_MAX] = {"max", "a singular number", is_number},
    [MERGE_MIN] = {"min", "a singular number", is_number},
    [MERGE_ANY] = {"any", "a singular bool", is_boolean},
    [MERGE_ALL] = {"all", "a singular bool", is_boolean},
    [MERGE_LAST] = {"last", "a field", is_anything},
};

const char *merge_reducer_name(enum merge_action action) {
    return reducers[action].key;
}

/* After the first error, the functions below return NULL or a harmless value. */
struct compiler {
    struct merge_plan *plan;
    const struct proto_message *scope_type; /* NULL for JSON. */
    struct status status;
};

PRINTF_LIKE(2) static void fail(struct compiler *compiler, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (compiler->status.code == RPC_OK)
        compiler->status = status_from_arguments(RPC_INVALID_ARGUMENT, format, arguments);
    va_end(arguments);
}

static void *allocate(struct compiler *compiler, size_t count, size_t size) {
    void *memory = arena_allocate(&compiler->plan->arena, count, size);
    if (!memory && compiler->status.code == RPC_OK)
        compiler->status = status_no_memory();
    return memory;
}

static struct text copy_text(struct compiler *compiler, struct text text) {
    char *copy = text.length ? allocate(compiler, text.length, 1) : NULL;
    return copy ? (struct text){memcpy(copy, text.data, text.length), text.length}
                : (struct text){0};
}

/* Lists the fields of `type` that meet the requirement, and those one level further down. */
static void add_candidates(struct string *out, const struct proto_message *type, struct text parent,
                           const struct requirement *requirement, size_t *count) {
    for (const struct proto_field *field = type->fields; field < type->fields + type->field_count;
         field++) {
        if (requirement->is_met_by(field) && (*count)++ < MAX_CANDIDATES)
            string_printf(out, "%s%.*s%s%.*s", *count == 1 ? MERGE_SUGGESTION : ", ",
                          TEXT_ARGS(parent), parent.data ? "." : "", TEXT_ARGS(field->name));
        else if (!parent.data && is_message(field) && field->message->well_known == PROTO_ORDINARY)
            add_candidates(out, field->message, field->name, requirement, count);
    }
}

/* `problem` is what the field is not, or NULL if there is no such field. */
static void fail_at_field(struct compiler *compiler, const struct proto_message *type,
                          struct text name, const char *problem,
                          const struct requirement *requirement) {
    struct string advice = {0};
    size_t count = 0;
    add_candidates(&advice, type, (struct text){0}, requirement, &count);
    if (count == 0)
        string_printf(&advice, "; none of its fields is %s", requirement->description);
    else if (count > MAX_CANDIDATES)
        string_printf(&advice, " and %zu more", count - MAX_CANDIDATES);
    if (problem)
        fail(compiler, "%s: \"%.*s\" of %.*s is not %s%s", requirement->key, TEXT_ARGS(name),
             TEXT_ARGS(type->full_name), problem, string_text(&advice).data);
    else
        fail(compiler, "%s: %.*s has no field \"%.*s\"%s", requirement->key,
             TEXT_ARGS(type->full_name), TEXT_ARGS(name), string_text(&advice).data);
    string_fini(&advice);
}

/* Returns the chain of nodes for a path that starts at `type`, which is NULL for JSON. */
static struct merge_node *resolve(struct compiler *compiler, const struct proto_message *type,
                                  struct text path, const struct requirement *requirement) {
    if (compiler->status.code != RPC_OK || !path.data || (!type && text_equals(path, TEXT("."))))
        return NULL;
    struct merge_node *node = allocate(compiler, 1, sizeof *node);
    if (!node)
        return NULL;
    struct text name =
        text_equals(path, TEXT(".")) ? text_split(&path, '\0') : text_split(&path, '.');
    node->action = MERGE_NESTED;
    node->field = type ? proto_field_by_name(type, name) : NULL;
    node->name = node->field ? node->field->name : copy_text(compiler, name);
    if (type && !node->field)
        fail_at_field(compiler, type, name, NULL, requirement);
    else if (type && !(path.data ? is_message : requirement->is_met_by)(node->field))
        fail_at_field(compiler, type, name,
                      path.data ? "a singular message" : requirement->description, requirement);
    node->child = resolve(compiler, node->field ? node->field->message : NULL, path, requirement);
    return compiler->status.code == RPC_OK ? node : NULL;
}

static bool is_same_path(const struct merge_node *a, const struct merge_node *b) {
    while (a && b && text_equals(a->name, b->name)) {
        a = a->child;
        b = b->child;
    }
    return !a && !b;
}

/* Returns the child of `parent` for a step of a path, and adds it if need be. */
static struct merge_node *find_or_add(struct compiler *compiler, struct merge_node *parent,
                                      const struct merge_node *step) {
    struct merge_node **link = &parent->child;
    while (*link && !text_equals((*link)->name, step->name))
        link = &(*link)->sibling;
    if (!*link && (*link = allocate(compiler, 1, sizeof **link)))
        **link =
            (struct merge_node){.name = step->name, .field = step->field, .action = MERGE_NESTED};
    return *link;
}

static bool shares_a_oneof(const struct merge_node *parent, const struct merge_node *node) {
    for (const struct merge_node *other = parent->child; node->field && other;
         other = other->sibling)
        if (other != node && other->field->slot == node->field->slot &&
            (other->action < MERGE_REDUCER_COUNT || node->action < MERGE_REDUCER_COUNT))
            return true;
    return false;
}

/* Adds a rule to the tree. Returns its node, and sets `*steps` to its path. */
static struct merge_node *add_rule(struct compiler *compiler, enum merge_action action,
                                   struct text path, const struct requirement *requirement,
                                   const struct merge_node **steps) {
    struct merge_plan *plan = compiler->plan;
    bool is_from_root = action < MERGE_REDUCER_COUNT && text_starts_with(path, TEXT("/"));
    struct merge_node *parent = NULL, *node = is_from_root ? &plan->root : plan->scope;
    *steps = resolve(compiler, is_from_root ? plan->type : compiler->scope_type,
                     text_after(path, is_from_root), requirement);
    for (const struct merge_node *step = *steps; step && node && node->action == MERGE_NESTED;
         step = step->child) {
        parent = node;
        node = find_or_add(compiler, parent, step);
    }
    if (!node || compiler->status.code != RPC_OK)
        return NULL;
    bool is_covered = node->action != MERGE_NESTED || node->child;
    node->action = action;
    if (is_covered || (parent && shares_a_oneof(parent, node)))
        fail(compiler, "%s: \"%.*s\" overlaps the field of another rule, or shares a oneof with it",
             requirement->key, TEXT_ARGS(path));
    return compiler->status.code == RPC_OK ? node : NULL;
}

static void add_each(struct compiler *compiler, struct text path) {
    static const struct requirement list = {"each", "a repeated message", is_message_list};
    const struct merge_node *steps;
    struct merge_node *node = add_rule(compiler, MERGE_EACH, path, &list, &steps);
    if (!node || !(node->child = allocate(compiler, 1, sizeof *node)))
        return;
    node->child->action = MERGE_NESTED;
    compiler->plan->scope = node->child;
    compiler->scope_type = node->field ? node->field->message : NULL;
}

static void add_column(struct compiler *compiler, struct text path,
                       const struct requirement *requirement) {
    struct merge_plan *plan = compiler->plan;
    struct merge_node *node =
        add_rule(compiler, MERGE_RANKED, path, requirement, &plan->columns[plan->column_count]);
    if (node)
        node->column = plan->column_count++;
}

/* With parallel arrays, a key names one of them. Otherwise it is a path within an entry. */
static struct merge_key resolve_key(struct compiler *compiler, const char *name, struct text path) {
    const struct merge_plan *plan = compiler->plan;
    struct merge_key key = {0};
    if (compiler->status.code != RPC_OK || text_equals(path, TEXT(".")))
        return key;
    if (plan->column_count == 1) {
        const struct proto_field *list = merge_path_field(plan->columns[0]);
        if (list && !is_message_list(list))
            fail(compiler, "%s: the entries of \"%.*s\" have no fields; write \".\"", name,
                 TEXT_ARGS(list->name));
        key.path = resolve(compiler, list ? list->message : NULL, path,
                           &(struct requirement){name, A_VALUE, is_value});
        return key;
    }
    const struct merge_node *array =
        resolve(compiler, compiler->scope_type, path,
                &(struct requirement){name, "a repeated number or string", is_value_list});
    while (key.column < plan->column_count && !is_same_path(array, plan->columns[key.column]))
        key.column++;
    if (key.column == plan->column_count)
        fail(compiler, "%s: \"%.*s\" is neither `field` nor listed under `with`", name,
             TEXT_ARGS(path));
    return key;
}

static void add_ranking(struct compiler *compiler, const struct merge_rules *rules) {
    static const struct requirement messages = {"field", "a repeated message", is_message_list},
                                    values = {"field", "a repeated number or string",
                                              is_value_list},
                                    array = {"with", "a repeated field", is_array};
    struct merge_plan *plan = compiler->plan;
    plan->columns = allocate(compiler, 1 + rules->with_count, sizeof(void *));
    plan->keys = allocate(compiler, rules->by_count + 1, sizeof *plan->keys);
    if (!plan->columns || !plan->keys)
        return;
    bool ranks_itself = rules->with_count || text_equals(rules->unique, TEXT("."));
    for (size_t i = 0; i < rules->by_count; i++)
        ranks_itself |= text_equals(rules->by[i].path, TEXT("."));
    add_column(compiler, rules->field, ranks_itself ? &values : &messages);
    for (size_t i = 0; i < rules->with_count; i++)
        add_column(compiler, rules->with[i], &array);
    for (size_t i = 0; i < rules->by_count; i++) {
        plan->keys[i] = resolve_key(compiler, "by", rules->by[i].path);
        plan->keys[i].is_ascending = rules->by[i].is_ascending;
        plan->keys[i].form = rules->by[i].form;
    }
    plan->sort_key_count = rules->by_count;
    plan->has_unique = rules->unique.data != NULL;
    if (plan->has_unique)
        plan->keys[rules->by_count] = resolve_key(compiler, "unique", rules->unique);
}

static void add_paging(struct compiler *compiler, const struct merge_rules *rules) {
    static const struct requirement limit = {"top_k.from", "a singular integer", is_integer},
                                    offset = {"offset.from", "a singular integer", is_integer};
    struct merge_plan *plan = compiler->plan;
    plan->limit = resolve(compiler, plan->request_type, rules->limit_from, &limit);
    plan->offset = resolve(compiler, plan->request_type, rules->offset_from, &offset);
    plan->limit_name = copy_text(compiler, rules->limit_from);
    plan->offset_name = copy_text(compiler, rules->offset_from);
    plan->default_limit = rules->default_limit;
    plan->max_end = rules->max_end ? rules->max_end : SIZE_MAX;
    if (plan->limit && is_same_path(plan->limit, plan->offset))
        fail(compiler, "top_k.from and offset.from name the same field");
}

struct status merge_plan_new(const struct merge_rules *rules, const struct proto_method *method,
                             struct schema *schema, struct merge_plan **out) {
    struct merge_plan *plan = *out = malloc(sizeof *plan);
    if (!plan)
        return status_no_memory();
    *plan = (struct merge_plan){.type = method ? method->output : NULL,
                                .request_type = method ? method->input : NULL,
                                .root.action = MERGE_NESTED,
                                .scope = &plan->root,
                                .keeps_last_of_others = rules->keeps_last_of_others,
                                .references = 1,
                                .schema = schema_retain(schema)};
    struct compiler compiler = {.plan = plan, .scope_type = plan->type};
    if (rules->each.data)
        add_each(&compiler, rules->each);
    if (rules->field.data)
        add_ranking(&compiler, rules);
    for (size_t i = 0; i < rules->reducer_count; i++) {
        const struct merge_reducer *reducer = &rules->reducers[i];
        const struct merge_node *steps;
        add_rule(&compiler, reducer->action, reducer->path, &reducers[reducer->action], &steps);
    }
    add_paging(&compiler, rules);
    if (compiler.status.code != RPC_OK) {
        merge_plan_release(plan);
        *out = NULL;
    }
    return compiler.status;
}

void merge_plan_release(struct merge_plan *plan) {
    if (!plan || --plan->references)
        return;
    schema_release(plan->schema);
    arena_fini(&plan->arena);
    free(plan);
}
