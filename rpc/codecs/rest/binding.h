/* Reads a method's google.api.http option. A binding borrows from its method's pool, and is
 * immutable once it is in a table. */
#pragma once

#include "rpc/codecs/rest/template.h"
#include "rpc/protobuf/descriptor.h"

#define REST_ANY_METHOD TEXT("*")

/* Which part of the configuration serves a binding. */
struct rest_owner {
    size_t upstream;
    unsigned line; /* Of the route. */
    /* The route's conditions. Bindings under different conditions do not clash, and the binding
     * with the most is tried first. */
    size_t condition_count;
    uint64_t conditions_hash;
};

struct rest_binding {
    const struct proto_method *method;
    struct text http_method; /* May be REST_ANY_METHOD. */
    struct path_template path;
    bool has_body;
    /* The fields that the two bodies hold. NULL means the whole message. */
    const struct proto_field *request_field, *reply_field;
    bool has_raw_request, has_raw_reply; /* The body is the data of a google.api.HttpBody. */

    /* The table sets these. */
    struct rest_owner owner;
    bool is_outranked;                 /* It clashes with a binding that takes its requests. */
    struct rest_binding *next;         /* In the order of addition. */
    struct rest_binding *next_at_node; /* Private to the table. */
};

/* An HttpRule, before it is checked. */
struct rest_rule {
    struct text http_method, path, body, response_body;
};

/* An iterator over a method's rule and its additional bindings. Set `method`, and zero the rest. */
struct rest_rules {
    const struct proto_method *method;
    struct wire_reader options, rule;
    bool has_begun;
};

bool rest_method_has_rules(const struct proto_method *method);
MUST_USE bool rest_rules_next(struct rest_rules *rules, struct rest_rule *rule);

/* Allocates from `arena`. A rule that does not suit the method is INVALID_ARGUMENT. */
MUST_USE struct status rest_binding_init(struct rest_binding *binding,
                                         const struct proto_method *method,
                                         const struct rest_rule *rule, struct arena *arena);

/* Returns the field that a path such as book.id names, or NULL if there is none or it passes
 * through a repeated field. */
const struct proto_field *rest_find_field(const struct proto_message *type, struct text path);
