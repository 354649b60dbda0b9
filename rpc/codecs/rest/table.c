/* The templates form a trie of segments. One hash table holds all its literal edges. */
#include "rpc/codecs/rest/table.h"

#include <stdlib.h>

enum { MAX_BINDINGS = 100000, MAX_AT_NODE = 4096, MAX_PROBLEMS = 20, MAX_QUOTE = 150 };

struct node {
    uint32_t id;
    bool has_edges;
    uint8_t height; /* The most segments that a template has after this node. */
    struct node *one, *many;
    struct rest_binding *bindings; /* Those that end here, in order of precedence. */
    size_t binding_count;
};

struct held_schema {
    struct schema *schema;
    struct held_schema *next;
};

/* The name of an edge: its parent's id, the slash or colon before its literal, and the literal. */
struct edge_name {
    char bytes[sizeof(uint32_t) + 1 + TEMPLATE_MAX_LITERAL];
};

/* Decodes the literal's escapes. Returns absent text if the literal is too long for a template. */
static struct text name_edge(struct edge_name *name, const struct node *parent, char separator,
                             struct text literal) {
    char *at = mempcpy(name->bytes, &parent->id, sizeof parent->id);
    *at++ = separator;
    while (literal.length) {
        if (at == name->bytes + sizeof name->bytes)
            return (struct text){0};
        if (literal.data[0] == '%') {
            *at++ = text_take_unescaped(&literal);
        } else {
            *at++ = literal.data[0];
            literal = text_after(literal, 1);
        }
    }
    return (struct text){name->bytes, (size_t)(at - name->bytes)};
}

static struct node *follow_edge(const struct rest_table *table, const struct node *parent,
                                char separator, struct text literal) {
    struct edge_name storage;
    struct text name =
        parent->has_edges ? name_edge(&storage, parent, separator, literal) : (struct text){0};
    return name.data ? name_table_find(&table->edges, name) : NULL;
}

/* Building. The functions that return a pointer return NULL when memory runs out. */

static void *allocate(struct rest_table *table, size_t size) {
    void *memory = arena_allocate(&table->arena, 1, size);
    table->is_broken |= !memory;
    return memory;
}

static struct node *node_new(struct rest_table *table) {
    struct node *node = allocate(table, sizeof *node);
    if (node)
        node->id = table->node_count++;
    return node;
}

static struct node *add_edge(struct rest_table *table, struct node *parent, char separator,
                             struct text literal) {
    struct node *child = follow_edge(table, parent, separator, literal);
    if (child)
        return child;
    struct edge_name storage;
    struct text name = name_edge(&storage, parent, separator, literal);
    char *copy = allocate(table, name.length);
    CHECK(name.data);
    if (!copy || !(child = node_new(table)))
        return NULL;
    name.data = memcpy(copy, name.data, name.length);
    parent->has_edges = true;
    return name_table_add(&table->edges, name, child) ? child : NULL;
}

static struct node *add_path(struct rest_table *table, const struct path_template *path) {
    struct node *node = table->root;
    for (size_t i = 0; node && i < path->segment_count; i++) {
        const struct template_segment *segment = &path->segments[i];
        struct node **wildcard = segment->kind == SEGMENT_ONE ? &node->one : &node->many;
        node->height = (uint8_t)size_max(node->height, path->segment_count - i);
        if (segment->kind == SEGMENT_LITERAL)
            node = add_edge(table, node, '/', segment->literal);
        else
            node = *wildcard = *wildcard ? *wildcard : node_new(table);
    }
    return node && path->verb.data ? add_edge(table, node, ':', path->verb) : node;
}

static void describe(struct string *out, const struct proto_method *method, struct text http_method,
                     struct text path) {
    if (http_method.length && text_is_made_of(http_method, "*-_"))
        string_printf(out, "%.*s ", TEXT_ARGS(text_clip(http_method, MAX_QUOTE)));
    string_add_json(out, text_clip(path, MAX_QUOTE));
    string_printf(out, " of %.*s", TEXT_ARGS(method->path));
}

/* Takes `message`. */
static void add_problem(struct rest_table *table, unsigned line, struct string *message) {
    struct rest_problem *problem = table->problem_count++ < MAX_PROBLEMS
                                       ? allocate(table, sizeof *problem + message->length + 1)
                                       : NULL;
    if (problem) {
        problem->line = line;
        memcpy(problem->message, string_text(message).data, message->length);
        *table->problems_end = problem;
        table->problems_end = &problem->next;
    }
    string_fini(message);
}

static void report_clash(struct rest_table *table, const struct rest_binding *winner,
                         struct rest_binding *loser) {
    loser->is_outranked = true;
    struct string message = {0};
    string_add(&message, TEXT("the binding "));
    describe(&message, loser->method, loser->http_method, loser->path.source);
    string_add(&message, TEXT(" clashes with "));
    describe(&message, winner->method, winner->http_method, winner->path.source);
    string_add(&message, TEXT(", which takes its requests"));
    add_problem(table, loser->owner.line, &message);
}

/* For two bindings of one node. Two upstreams may serve the same method. */
static bool clashes(const struct rest_binding *a, const struct rest_binding *b) {
    return text_equals(a->http_method, b->http_method) &&
           a->owner.conditions_hash == b->owner.conditions_hash &&
           (a->method == b->method || !text_equals(a->method->path, b->method->path));
}

static bool precedes(const struct rest_binding *added, const struct rest_binding *other) {
    if (added->owner.condition_count != other->owner.condition_count)
        return added->owner.condition_count > other->owner.condition_count;
    return added->method->service == other->method->service &&
           added->method->position < other->method->position;
}

static struct status insert(struct rest_table *table, struct rest_binding *binding) {
    struct node *node = add_path(table, &binding->path);
    if (!node)
        return status_no_memory();
    if (node->binding_count++ >= MAX_AT_NODE)
        return status_new(RPC_INVALID_ARGUMENT, "over %d bindings have that path", MAX_AT_NODE);
    const struct rest_binding *winner = NULL;
    struct rest_binding **place = &node->bindings;
    for (; *place && !precedes(binding, *place); place = &(*place)->next_at_node)
        winner = !winner && clashes(*place, binding) ? *place : winner;
    struct rest_binding *loser = binding->next_at_node = *place;
    *place = *table->bindings_end = binding;
    table->bindings_end = &binding->next;
    while (loser && !clashes(binding, loser))
        loser = loser->next_at_node;
    if (winner || loser)
        report_clash(table, winner ? winner : binding, winner ? binding : loser);
    return (struct status){0};
}

static struct status add_rule(struct rest_table *table, const struct proto_method *method,
                              const struct rest_rule *rule, struct rest_owner owner) {
    if (table->binding_count++ >= MAX_BINDINGS)
        return status_new(RPC_INVALID_ARGUMENT, "there are over %d bindings", MAX_BINDINGS);
    if (method->problem)
        return status_new(RPC_INVALID_ARGUMENT, "%s", method->problem);
    struct rest_binding *binding = allocate(table, sizeof *binding);
    if (!binding)
        return status_no_memory();
    struct status status = rest_binding_init(binding, method, rule, &table->arena);
    binding->owner = owner;
    return status.code == RPC_OK ? insert(table, binding) : status;
}

static bool hold_schema(struct rest_table *table, struct schema *schema) {
    if (table->schemas && table->schemas->schema == schema)
        return true;
    struct held_schema *held = allocate(table, sizeof *held);
    if (held) {
        *held = (struct held_schema){schema_retain(schema), table->schemas};
        table->schemas = held;
    }
    return held != NULL;
}

void rest_table_add(struct rest_table *table, struct schema *schema,
                    const struct proto_method *method, struct rest_owner owner) {
    struct rest_rules rules = {.method = method};
    for (struct rest_rule rule; rest_rules_next(&rules, &rule) && hold_schema(table, schema);) {
        struct status status = add_rule(table, method, &rule, owner);
        table->is_broken |= status.code == RPC_RESOURCE_EXHAUSTED;
        if (status.code == RPC_INVALID_ARGUMENT) {
            struct string message = {0};
            string_add(&message, TEXT("the binding "));
            describe(&message, method, rule.http_method, rule.path);
            string_printf(&message, " is not served: %s", status_message(&status).data);
            add_problem(table, owner.line, &message);
        }
        status_fini(&status);
    }
}

struct rest_table *rest_table_new(void) {
    struct rest_table *table = calloc(1, sizeof *table);
    if (!table)
        return NULL;
    table->references = 1;
    table->bindings_end = &table->bindings;
    table->problems_end = &table->problems;
    table->root = node_new(table);
    if (table->root)
        return table;
    rest_table_release(table);
    return NULL;
}

struct rest_table *rest_table_retain(struct rest_table *table) {
    if (table)
        atomic_fetch_add_explicit(&table->references, 1, memory_order_relaxed);
    return table;
}

void rest_table_release(struct rest_table *table) {
    if (!table || atomic_fetch_sub(&table->references, 1) > 1)
        return;
    for (struct held_schema *held = table->schemas; held; held = held->next)
        schema_release(held->schema);
    name_table_fini(&table->edges);
    arena_fini(&table->arena);
    free(table);
}

/* Searching. */

struct walk {
    const struct rest_table *table;
    const struct rest_search *search;
    struct text verb;
    bool has_path; /* The path matched a binding for another HTTP method. */
};

/* Lower is better. Zero means that the binding does not match. */
static int rank_method(struct text bound, struct text asked) {
    if (text_equals_ignoring_case(bound, asked))
        return 1;
    if (text_equals(asked, TEXT("HEAD")) && text_equals(bound, TEXT("GET")))
        return 2;
    return text_equals(bound, REST_ANY_METHOD) ? 3 : 0;
}

static bool is_accepted(const struct rest_search *search, const struct rest_binding *binding) {
    return !search->accepts || search->accepts(search, binding);
}

static void note_allowed(struct walk *walk, const struct node *node) {
    struct string *allowed = walk->search->allowed;
    for (const struct rest_binding *at = node->bindings; at; at = at->next_at_node) {
        if (!is_accepted(walk->search, at))
            continue;
        walk->has_path = true;
        if (!allowed)
            return;
        if (allowed->length < MAX_QUOTE && !text_has_token(string_text(allowed), at->http_method))
            string_printf(allowed, "%s%.*s", allowed->length ? ", " : "",
                          TEXT_ARGS(at->http_method));
    }
}

static const struct rest_binding *choose(struct walk *walk, const struct node *node) {
    if (walk->verb.data && !(node = follow_edge(walk->table, node, ':', walk->verb)))
        return NULL;
    const struct rest_binding *best = NULL;
    int best_rank = 0;
    for (const struct rest_binding *at = node->bindings; at && best_rank != 1;
         at = at->next_at_node) {
        int rank = rank_method(at->http_method, walk->search->http_method);
        if (rank && (!best || rank < best_rank) && is_accepted(walk->search, at)) {
            best = at;
            best_rank = rank;
        }
    }
    if (!best)
        note_allowed(walk, node);
    return best;
}

static const struct rest_binding *descend(struct walk *walk, const struct node *node,
                                          struct text rest);

/* `node` follows a **, which takes as few segments as it can. */
static const struct rest_binding *descend_after_many(struct walk *walk, const struct node *node,
                                                     struct text rest) {
    size_t start = rest.length;
    for (size_t count = 0; count < node->height && start; count++)
        start = (size_t)((const char *)memrchr(rest.data, '/', start) - rest.data);
    for (rest = text_after(rest, start);;) {
        const struct rest_binding *found = descend(walk, node, rest);
        if (found || !rest.length)
            return found;
        const char *slash = memchr(rest.data + 1, '/', rest.length - 1);
        rest = text_after(rest, slash ? (size_t)(slash - rest.data) : rest.length);
    }
}

/* `rest` is empty, or starts with the slash before the next segment. */
static const struct rest_binding *descend(struct walk *walk, const struct node *node,
                                          struct text rest) {
    const struct rest_binding *found = NULL;
    if (!rest.length) {
        found = choose(walk, node);
    } else if (node->height) {
        struct text after = text_after(rest, 1), segment = text_split(&after, '/');
        const struct node *literal = follow_edge(walk->table, node, '/', segment);
        after = text_after(rest, 1 + segment.length);
        if (literal)
            found = descend(walk, literal, after);
        if (!found && node->one && segment.length)
            found = descend(walk, node->one, after);
    }
    return found || !node->many ? found : descend_after_many(walk, node->many, rest);
}

/* A colon in the last segment starts a verb if the path has a binding with that verb. */
const struct rest_binding *rest_table_find(const struct rest_table *table,
                                           const struct rest_search *search) {
    struct text path = search->path;
    if (!text_starts_with(path, TEXT("/")))
        return NULL;
    struct walk walk = {.table = table, .search = search};
    const char *colon = memrchr(path.data, ':', path.length);
    struct text head = {path.data, colon ? (size_t)(colon - path.data) : 0};
    if (colon && !memchr(colon, '/', path.length - head.length)) {
        walk.verb = text_after(path, head.length + 1);
        const struct rest_binding *found = descend(&walk, table->root, head);
        if (found || walk.has_path)
            return found;
        walk.verb = (struct text){0};
    }
    return descend(&walk, table->root, path);
}
