/* The `routes` section. */
#include "gateway/config/sections/sections.h"

static void check_match(struct loader *loader, const struct route_config *route) {
    const char *match = route->match, *mend = NULL;
    if (*match != '/')
        mend = "start it with /, as in /package.Service/Method";
    else if (strchr(match, '*'))
        mend = "there are no wildcards: a match that ends in / or . is a prefix";
    else if (strpbrk(match, "? \t"))
        mend = "it is compared with the path alone, which has no spaces and no query";
    if (mend)
        loader_error(loader, config_line(&route->item, &route->match), "match cannot be \"%s\"; %s",
                     match, mend);
    if (route->host && strpbrk(route->host, "*/ "))
        loader_error(loader, config_line(&route->item, &route->host),
                     "host cannot be \"%s\"; write one name, such as api.example.com", route->host);
}

static void check_route(struct loader *loader, void *item) {
    const struct route_config *route = item;
    check_match(loader, route);
    enum policy policy = route->fanout.rules.policy;
    bool waits_for_every_reply = policy == POLICY_ALL || policy == POLICY_PARTIAL;
    if (!route->fanout.item.line && route->merge.item.line)
        loader_error(loader, route->merge.item.line,
                     "merge has no effect without fanout; add `fanout: all`, or remove it");
    else if (route->fanout.item.line && !route->merge.item.line && waits_for_every_reply)
        loader_error(loader, route->fanout.item.line,
                     "fanout \"%s\" needs a merge; add `merge: concat`, `one` or `stream`",
                     policy == POLICY_ALL ? "all" : "partial");
    else if (route->merge.kind == MERGE_STREAM && !waits_for_every_reply)
        loader_error(loader, route->merge.item.line,
                     "merge \"stream\" cannot take back a losing endpoint's messages; use it with "
                     "`fanout: all` or `partial`");
}

static void link_route(struct loader *loader, void *item) {
    struct route_config *route = item;
    const struct config *config = loader->config;
    const struct upstream_config *upstream = NULL;
    if (!route->upstream_name)
        return;
    if (strcmp(route->upstream_name, "local") != 0 &&
        !(upstream = loader_resolve_name(loader, &config->upstreams, item, &route->upstream_name)))
        return;
    route->upstream = upstream ? (size_t)(upstream - config->upstreams.at) : LOCAL_UPSTREAM;
    link_retry_policy(loader, route, upstream);
    if (config_is_set(&route->fanout.item))
        check_fanout_upstream(loader, route, upstream);
}

static const struct option route_options[] = {
    {"match", offsetof(struct route_config, match), parse_text, .is_required = true,
     .help = "The exact path; or a prefix, if it ends in / or a dot."},
    {"host", offsetof(struct route_config, host), parse_text,
     .help = "Only for this host, on any port unless one is given."},
    {"headers", offsetof(struct route_config, headers), .section = &header_section,
     .shape = SHAPE_MAP, .help = "Only for requests with all these headers."},
    {"upstream", offsetof(struct route_config, upstream_name), parse_text, .is_required = true,
     .help = "Where the calls go. `local` is the gateway's own services."},
    {"auth", offsetof(struct route_config, auth), .section = &auth_section,
     .help = "Who may call. With both keys, a caller needs both."},
    {"fanout", offsetof(struct route_config, fanout), .section = &fanout_section,
     .help = "Send each call to every endpoint."},
    {"merge", offsetof(struct route_config, merge), .section = &merge_section,
     .help = "How a fan-out's replies become one."},
    {"timeout", offsetof(struct route_config, timeout_ns), parse_duration, .min = MILLISECOND,
     .max = WEEK, .help = "The longest that a call may take, queueing included."},
    {"wait_for_ready", offsetof(struct route_config, wait_for_ready), parse_boolean, "false",
     .help = "Wait for an endpoint that is down, rather than fail."},
    {"priority", offsetof(struct route_config, priority), parse_keyword, "normal",
     KEYWORDS("high", "normal", "low"), .help = "The calls' rank in device queues."},
    {"retry", offsetof(struct route_config, retry), .section = &retry_section,
     .help = "Send a failed call again, though it may have run."},
    {"hedge", offsetof(struct route_config, repeats.hedge_ns), parse_duration_or_off,
     .min = MILLISECOND, .max = WEEK,
     .help = "With no answer after this long, call another endpoint too."},
};
const struct section route_section = {"a route", "- {match: /, upstream: search}",
                                      OPTIONS(struct route_config, route_options),
                                      .check = check_route, .link = link_route};
