/* What one reflection caller may see of each upstream's descriptors, and under which file names. */
#pragma once

#include "gateway/routing/router.h"
#include "rpc/protobuf/schema_refresh.h"

/* One upstream, as the caller sees it. */
struct upstream_view {
    struct reflection_scope *scope;
    size_t upstream;
    struct schema_lookup lookup;
    struct schema_refresh refresh;
    /* The caller can reach one of the upstream's methods. view_pool, view_hides and the file
     * functions need this to be true. */
    bool is_visible;
};

/* The caller, and its views of all the upstreams that it has a route to. */
struct reflection_scope {
    struct router *router;
    const struct request *request; /* Its host and headers select the routes. */
    struct upstream_view *views;
    size_t view_count;
    struct credentials credentials;
};

static inline const struct proto_pool *view_pool(const struct upstream_view *view) {
    return view->lookup.schema->pool;
}

/* Whether the caller's call to the method, or to any method of the service, would be allowed and
 * routed to this upstream. */
bool view_serves_method(const struct upstream_view *view, const struct proto_method *method);
bool view_serves(const struct upstream_view *view, const struct proto_service *service);

/* True if the file defines services, the caller can reach none of them, and no reachable service's
 * file imports it. */
bool view_hides(const struct upstream_view *view, const struct proto_file *file);

/* Finds a file by the name that the caller sees. Returns NULL if there is none. */
const struct proto_file *view_find_file(const struct upstream_view *view, struct text name);

/* Adds a FileDescriptorResponse with `root`, followed by its transitive imports. */
void view_add_files(const struct upstream_view *view, const struct proto_file *root,
                    struct string *out);
