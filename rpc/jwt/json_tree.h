/* A small JSON object, parsed whole. A tree is immutable, and any thread may read it. */
#pragma once

#include "rpc/base/text.h"

enum node_kind { NODE_NULL, NODE_BOOLEAN, NODE_NUMBER, NODE_STRING, NODE_ARRAY, NODE_OBJECT };

struct json_node {
    enum node_kind kind;
    struct text name; /* Absent unless the node is a member of an object. */
    struct text text; /* A string's value, or a number or boolean as written. Otherwise absent. */
    const struct json_node *first_child, *next;
};

/* Returns the root, which the caller passes to free(), and adds the tree's bytes to `*size`.
 * Returns NULL unless `json` is one object with at most `max_nodes` values, or if memory runs out.
 */
struct json_node *json_tree_parse(struct text json, size_t max_nodes, size_t *size);

/* Returns the last member of that name, as RFC 7519 §4 requires, or NULL. `object` may be any node,
 * or NULL. */
const struct json_node *json_node_member(const struct json_node *object, struct text name);

/* Returns absent text unless that member is a string. */
struct text json_node_string(const struct json_node *object, struct text name);

/* Whether `node` is a scalar with this text, or an array that has one. Accepts NULL. */
bool json_node_includes(const struct json_node *node, struct text value);
