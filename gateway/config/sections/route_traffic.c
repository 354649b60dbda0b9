/* A route's `split` and `mirror`. */
#include "gateway/config/sections/sections.h"

enum { MAX_SPLIT_UPSTREAMS = 64 };

static bool speaks_grpc(const struct config *config, size_t upstream) {
    return upstream == LOCAL_UPSTREAM ||
           config->upstreams.at[upstream].connections.protocol == PROTOCOL_GRPC;
}

static const char *protocol_name(const struct config *config, size_t upstream) {
    return speaks_grpc(config, upstream) ? "gRPC" : "plain HTTP";
}

/* Splits. */

static const struct option split_options[] = {
    {"weight", offsetof(struct split_config, weight), &count_type, .is_required = true,
     .max = 1000000, .help = "The upstream's share of the calls, relative to the other weights."},
};
const struct section split_section = {"a split", "split: {stable: 95, canary: 5}",
                                      OPTIONS(struct split_config, split_options),
                                      .has_shorthand = true};

/* Returns false if the part names no upstream. */
static bool link_variant(struct loader *loader, const struct route_config *route,
                         struct split_config *part) {
    if (strcmp(part->item.name, "local") == 0) {
        loader_error(loader, part->item.line,
                     "split cannot name \"local\"; give that a route of its own");
        return false;
    }
    if (!loader_resolve_name(loader, &loader->config->upstreams, &part->item, &part->item.name))
        return false;
    part->variant = loader_allocate(loader, 1, sizeof *route);
    *part->variant = *route;
    part->variant->split.count = 0;
    part->variant->upstream_name = part->item.name;
    link_route_upstream(loader, part->variant);
    return true;
}

void link_split(struct loader *loader, struct route_config *route) {
    const struct config *config = loader->config;
    unsigned line = config_line(&route->item, &route->split);
    if (!route->split.count || route->split.count > MAX_SPLIT_UPSTREAMS) {
        loader_error(loader, line, "split needs 1 to %d upstreams, as in `%s`", MAX_SPLIT_UPSTREAMS,
                     split_section.example);
        return;
    }
    const struct split_config *largest = route->split.at;
    for (size_t i = 0; i < route->split.count; i++) {
        struct split_config *part = &route->split.at[i];
        if (!link_variant(loader, route, part))
            return;
        size_t upstream = part->variant->upstream, other = largest->variant->upstream;
        if (speaks_grpc(config, upstream) != speaks_grpc(config, other))
            loader_error(loader, part->item.line,
                         "a split's upstreams must serve the same calls, but \"%s\" speaks %s and "
                         "\"%s\" speaks %s; give them the same protocol",
                         part->item.name, protocol_name(config, upstream), largest->item.name,
                         protocol_name(config, other));
        route->total_weight += part->weight;
        largest = part->weight > largest->weight ? part : largest;
    }
    if (!route->total_weight && !loader->error_count)
        loader_error(loader, line, "every weight of split is 0; raise one of them");
    route->upstream = largest->variant->upstream;
    route->upstream_name = largest->item.name;
}

/* Mirrors. */

static void link_mirror(struct loader *loader, void *item) {
    struct mirror_config *mirror = item;
    const struct config *config = loader->config;
    const struct upstream_config *upstream =
        mirror->upstream_name
            ? loader_resolve_name(loader, &config->upstreams, item, &mirror->upstream_name)
            : NULL;
    mirror->upstream = upstream ? (size_t)(upstream - config->upstreams.at) : LOCAL_UPSTREAM;
    if (upstream && upstream->shard_count)
        loader_error(loader, mirror->item.line,
                     "mirror sends each copy to one endpoint, and upstream \"%s\" has shards; "
                     "mirror to a gateway that fans out to them",
                     mirror->upstream_name);
}

static const struct option mirror_options[] = {
    {"upstream", offsetof(struct mirror_config, upstream_name), &text_type, .is_required = true,
     .help = "The upstream that gets the copies."},
    {"percent", offsetof(struct mirror_config, percent), &decimal_type, "100", .max = 100,
     .help = "How many of each 100 calls are copied."},
};
const struct section mirror_section = {"mirror", "mirror: {upstream: next, percent: 10}",
                                       OPTIONS(struct mirror_config, mirror_options),
                                       .has_shorthand = true, .link = link_mirror};

void check_mirror(struct loader *loader, const struct route_config *route) {
    const struct config *config = loader->config;
    const struct mirror_config *mirror = &route->mirror;
    if (mirror->upstream == LOCAL_UPSTREAM) /* It is absent, or its error has been reported. */
        return;
    if (speaks_grpc(config, mirror->upstream) != speaks_grpc(config, route->upstream))
        loader_error(loader, mirror->item.line,
                     "a mirror must serve the route's calls, but \"%s\" speaks %s and \"%s\" "
                     "speaks %s; give them the same protocol",
                     mirror->upstream_name, protocol_name(config, mirror->upstream),
                     route->upstream_name, protocol_name(config, route->upstream));
    if (mirror->upstream == route->upstream && !route->split.count)
        loader_error(loader, mirror->item.line,
                     "mirror names the route's own upstream, where each call would run twice; "
                     "name another");
}
