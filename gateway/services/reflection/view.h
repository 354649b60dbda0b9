/* What one caller may see of the upstreams' types, and the names by which it sees their files. */
#pragma once

#include "gateway/routing/router.h"
#include "rpc/protobuf/schema_refresh.h"

/* One upstream's share of a view. */
struct part {
    struct view *view;
    size_t upstream;
    struct schema_lookup lookup;
    struct schema_refresh refresh;
    bool is_visible; /* The caller can reach one of its methods. The rest needs that. */
};

struct view {
    struct router *router;
    const struct request *request; /* Whose host and headers decide the routes. */
    struct part *parts;
    size_t part_count;
    struct credentials credentials;
};

static inline const struct proto_pool *part_pool(const struct part *part) {
    return part->lookup.schema->pool;
}

/* Whether this caller's call to the method, or to any of the service's, would get to this part. */
bool part_leads_to(const struct part *part, const struct proto_method *method);
bool part_serves(const struct part *part, const struct proto_service *service);

/* A file of services that the caller cannot reach, unless one that it can reach needs the file. */
bool part_hides(const struct part *part, const struct proto_file *file);

/* By the name that the caller knows it by. NULL if there is none. */
const struct proto_file *part_find_file(const struct part *part, struct text name);

/* Adds a reflection answer with the file, and then all that it imports. */
void part_add_files(const struct part *part, const struct proto_file *root, struct string *out);
