/* Merge rules, compiled into a tree that has the shape of the reply. A plan is immutable, so any
 * thread may read it. Only one thread may retain and release it. */
#pragma once

#include "rpc/base/arena.h"
#include "rpc/call/status.h"
#include "rpc/merge/rules.h"
#include "rpc/protobuf/schema.h"

/* One field. A path is a chain of nodes, linked by `child`, and the empty path is NULL. */
struct merge_node {
    struct text name;
    const struct proto_field *field; /* NULL in JSON, and for the reply or an entry as a whole. */
    enum merge_action action;
    size_t column; /* For MERGE_RANKED: an index into the plan's `columns`. */
    /* The first member that has a rule. For MERGE_EACH, the node for every entry. */
    struct merge_node *child;
    struct merge_node *sibling;
};

/* Returns the field at the end of a path, which is NULL in JSON. */
static inline const struct proto_field *merge_path_field(const struct merge_node *path) {
    while (path && path->child)
        path = path->child;
    return path ? path->field : NULL;
}

/* Selects a value of a row, which is the entries at one position of all the columns. */
struct merge_key {
    size_t column;
    const struct merge_node *path; /* Within the column's entry. */
    bool is_ascending;
    enum merge_text_form form;
};

struct merge_plan {
    const struct proto_message *type, *request_type; /* NULL for JSON. */
    struct merge_node root;
    struct merge_node *scope; /* Where paths start: `root`, or the node for an entry of `each`. */
    bool keeps_last_of_others;

    const struct merge_node **columns; /* The paths of `field` and then `with`. */
    struct merge_key *keys;            /* Those of `by`, and then `unique` if `has_unique`. */
    size_t column_count, sort_key_count;
    bool has_unique;

    const struct merge_node *limit, *offset; /* Paths into the request, or NULL. */
    struct text limit_name, offset_name;     /* The same, as they were written. */
    size_t default_limit, max_end;

    /* The rest is private. */
    size_t references;
    struct schema *schema;
    struct arena arena;
};

/* In an error of merge_plan_new, this comes before the fields that would do. */
#define MERGE_SUGGESTION "; choose from: "

/* Compiles `rules` for `method`, or for JSON if that is NULL. Borrows nothing but `method`, and
 * retains `schema`, which owns it and may be NULL. A wrong path or type is INVALID_ARGUMENT, with
 * the fields that would do. On success the caller has the only reference. */
MUST_USE struct status merge_plan_new(const struct merge_rules *rules,
                                      const struct proto_method *method, struct schema *schema,
                                      struct merge_plan **out);

static inline struct merge_plan *merge_plan_retain(struct merge_plan *plan) {
    plan->references++;
    return plan;
}

/* True for a plain `concat`, whose result is about as large as its replies together. */
static inline bool merge_plan_keeps_everything(const struct merge_plan *plan) {
    return plan->root.action == MERGE_NESTED && !plan->root.child;
}

/* Accepts NULL. */
void merge_plan_release(struct merge_plan *plan);

/* The configuration key for a reducer, such as "sum". */
const char *merge_reducer_name(enum merge_action action);
