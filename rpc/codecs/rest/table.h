/* Finds the binding for an HTTP method and path, in time that depends on the path and not on the
 * number of bindings. One thread fills a table. After that it is immutable and reference-counted,
 * and any thread may search it. */
#pragma once

#include "rpc/base/name_table.h"
#include "rpc/codecs/rest/binding.h"
#include "rpc/protobuf/schema.h"

/* A binding that cannot be used, or that clashes with another. */
struct rest_problem {
    struct rest_problem *next;
    unsigned line;
    char message[];
};

struct rest_table {
    struct rest_binding *bindings;
    struct rest_problem *problems; /* Only the first few. */
    bool is_broken;                /* Memory ran out, so some bindings are missing. */

    /* The rest is private. */
    atomic_size_t references;
    struct rest_binding **bindings_end;
    struct rest_problem **problems_end;
    size_t binding_count, problem_count;
    struct held_schema *schemas;
    struct node *root;
    uint32_t node_count;
    struct name_table edges;
    struct arena arena;
};

/* Returns the only reference, or NULL when memory runs out. */
struct rest_table *rest_table_new(void);
/* Both accept NULL. */
struct rest_table *rest_table_retain(struct rest_table *table);
void rest_table_release(struct rest_table *table);

/* Adds the bindings of a method of `schema`, which the table retains. Of two bindings that clash,
 * the one that is declared or added first wins. */
void rest_table_add(struct rest_table *table, struct schema *schema,
                    const struct proto_method *method, struct rest_owner owner);

struct rest_search {
    struct text http_method, path;
    /* Optional. The search passes over a binding for which this returns false. */
    bool (*accepts)(const struct rest_search *search, const struct rest_binding *binding);
    /* Optional. After a failure, it lists the HTTP methods that the path does have, as in Allow. */
    struct string *allowed;
};

/* From left to right, a literal is preferred to one star, and one star to two. A HEAD also matches
 * a GET. Returns NULL if no binding matches. */
const struct rest_binding *rest_table_find(const struct rest_table *table,
                                           const struct rest_search *search);
