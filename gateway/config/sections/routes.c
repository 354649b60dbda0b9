/* The `routes` section. */
#include "gateway/config/sections/sections.h"

static void check_match(struct loader *loader, const struct route_config *route) {
    const char *match = route->match, *fix = NULL;
    if (*match != '/')
        fix = "start it with /, as in /package.Service/Method";
    else if (strchr(match, '*'))
        fix = "there are no wildcards: a match that ends in / or . is a prefix";
    else if (strpbrk(match, "? \t"))
        fix = "it is compared with the path alone, which has no spaces and no query";
    if (fix)
        loader_error(loader, config_line(&route->item, &route->match), "match cannot be \"%s\"; %s",
                     match, fix);
    const char *host = route->host;
    if (host && strpbrk(host + (strncmp(host, "*.", 2) == 0), "*/ "))
        loader_error(loader, config_line(&route->item, &route->host),
                     "host cannot be \"%s\"; write one name, such as api.example.com, or "
                     "\"*.example.com\" for every name below a domain",
                     host);
}

static void check_route(struct loader *loader, void *item) {
    const struct route_config *route = item;
    check_match(loader, route);
    if (route->name && strcmp(route->name, UNROUTED) == 0)
        loader_error(loader, config_line(item, &route->name),
                     "name cannot be \"" UNROUTED
                     "\", which labels the calls that match no route; choose another");
    unsigned split_line = config_line(item, &route->split);
    if (!route->upstream_name && !split_line)
        loader_error(loader, route->item.line, "a route lacks \"upstream\"; add it, as in `%s`",
                     route_section.example);
    else if (route->upstream_name && split_line)
        loader_error(loader, split_line, "split takes the place of upstream; remove one of them");
    enum policy policy = route->fanout.rules.policy;
    bool waits_for_every_reply = policy == POLICY_ALL || policy == POLICY_PARTIAL;
    bool has_fanout = config_is_set(&route->fanout.item),
         has_merge = config_is_set(&route->merge.item);
    if (!has_fanout && has_merge)
        loader_error(loader, route->merge.item.line,
                     "merge has no effect without fanout; add `fanout: all`, or remove it");
    else if (has_fanout && !has_merge && waits_for_every_reply)
        loader_error(loader, route->fanout.item.line,
                     "fanout \"%s\" needs a merge; add `merge: concat`, `one` or `stream`",
                     policy == POLICY_ALL ? "all" : "partial");
    else if (route->merge.kind == MERGE_STREAM && !waits_for_every_reply)
        loader_error(loader, route->merge.item.line,
                     "merge \"stream\" cannot take back a losing endpoint's messages; use it with "
                     "`fanout: all` or `partial`");
}

void link_route_upstream(struct loader *loader, struct route_config *route) {
    const struct config *config = loader->config;
    const struct upstream_config *upstream = NULL;
    if (strcmp(route->upstream_name, "local") != 0 &&
        !(upstream =
              loader_resolve_name(loader, &config->upstreams, &route->item, &route->upstream_name)))
        return;
    route->upstream = upstream ? (size_t)(upstream - config->upstreams.at) : LOCAL_UPSTREAM;
    link_retry_policy(loader, route, upstream);
    check_json_upstream(loader, route, upstream);
    check_header_edits(loader, route, upstream);
    if (config_is_set(&route->fanout.item))
        check_fanout_upstream(loader, route, upstream);
}

static void link_route(struct loader *loader, void *item) {
    struct route_config *route = item;
    size_t errors_before = loader->error_count;
    if (route->upstream_name)
        link_route_upstream(loader, route);
    else if (config_line(item, &route->split))
        link_split(loader, route);
    if (route->upstream_name && loader->error_count == errors_before)
        check_mirror(loader, route);
}

static const struct option route_options[] = {
    {"match", offsetof(struct route_config, match), &text_type, .is_required = true,
     .help =
         "The exact path, or a prefix if it ends in `/` or a dot. For a whole service, write "
         "`/package.Service/`: omitting the final slash is a warning, or with `auth` an error."},
    {"host", offsetof(struct route_config, host), &text_type,
     .help = "Match only this host, in any letter case, and on any port unless one is given. "
             "`\"*.example.com\"` matches every name below example.com, but not example.com."},
    {"headers", offsetof(struct route_config, headers), .section = &header_section,
     .shape = SHAPE_MAP, .help = "Match only requests that have all these headers."},
    {"fields", offsetof(struct route_config, fields), .section = &route_field_section,
     .shape = SHAPE_MAP,
     .help = "Match only requests whose first message has all these fields. Each name is a path, "
             "such as `user.id`."},
    {"name", offsetof(struct route_config, name), &text_type,
     .help = "The route's label in metrics, logs and spans. The default is its `match`. Routes "
             "with the same label are counted together."},
    {"upstream", offsetof(struct route_config, upstream_name), &text_type,
     .help = "The name of the upstream to call, or `local` for the gateway's own services. "
             "Required unless the route has a `split`."},
    {"split", offsetof(struct route_config, split), .section = &split_section, .shape = SHAPE_MAP,
     .help = "Divide the calls among these upstreams by weight, in place of `upstream`."},
    {"mirror", offsetof(struct route_config, mirror), .section = &mirror_section,
     .help = "Send a copy of calls to another upstream, and discard its replies."},
    {"auth", offsetof(struct route_config, auth), .section = &auth_section,
     .help = "Who may call the route. A caller must satisfy every key that is given."},
    {"rate_limit", offsetof(struct route_config, rate_limit), .section = &rate_limit_section,
     .help = "Refuse calls over this rate, with RESOURCE_EXHAUSTED or 429."},
    {"request_headers", offsetof(struct route_config, request_headers),
     .section = &header_edits_section, .help = "Edits to the headers of each request."},
    {"reply_headers", offsetof(struct route_config, reply_headers),
     .section = &header_edits_section, .help = "Edits to the headers of each reply."},
    {"origins", offsetof(struct route_config, origins), .section = &origin_section,
     .shape = SHAPE_LIST, .help = "The origins of the web pages that may call the route."},
    {"fanout", offsetof(struct route_config, fanout), .section = &fanout_section,
     .help = "Send each call to every endpoint of the upstream, or to one replica of every shard."},
    {"merge", offsetof(struct route_config, merge), .section = &merge_section,
     .help = "How to combine a fan-out's replies. The `all` and `partial` policies require it."},
    {"rest", offsetof(struct route_config, serves_rest), &boolean_type, "false",
     .help = "Serve the `google.api.http` bindings of the methods that `match` covers."},
    {"json", offsetof(struct route_config, json), .section = &json_section,
     .help = "How the route's messages are converted to and from JSON."},
    {"timeout", offsetof(struct route_config, timeout_ns), &duration_type,
     .help = "The longest that a call may take, including its time in queues."},
    {"wait_for_ready", offsetof(struct route_config, wait_for_ready), &boolean_type, "false",
     .help = "If no endpoint is up, wait for one rather than fail the call."},
    {"priority", offsetof(struct route_config, priority), &keyword_type, "normal",
     KEYWORDS("high", "normal", "low"),
     .help = "The priority of the route's calls in device queues."},
    {"share_by", offsetof(struct route_config, share_by), .section = &request_key_section,
     .help = "Group calls by this key. Within a priority, the groups take turns for slots."},
    {"first_reply_timeout", offsetof(struct route_config, reply_timeouts.first_reply_ns),
     &duration_type,
     .help = "How long a backend has to begin its reply's body, from when the call gets a slot."},
    {"stream_idle_timeout", offsetof(struct route_config, reply_timeouts.stream_idle_ns),
     &duration_type, .help = "The longest that a backend may pause once that body has begun."},
    {"retry", offsetof(struct route_config, retry), .section = &retry_section,
     .help = "Send a failed call again, even though it may have run. Off unless present."},
    {"hedge", offsetof(struct route_config, retry_policy.hedge_ns), &duration_or_off_type,
     .help = "If a call has no answer after this long, send it to a second endpoint too. In a "
             "fan-out, that is another replica of the same shard."},
};
const struct section route_section = {"a route", "- {match: /, upstream: search}",
                                      OPTIONS(struct route_config, route_options),
                                      .check = check_route, .link = link_route};
