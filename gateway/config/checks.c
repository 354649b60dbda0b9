#include "gateway/config/checks.h"

#include "gateway/config/descriptors.h"
#include "gateway/config/values.h"

void check_resolver(struct loader *loader, void *item) {
    const struct resolver_config *resolver = item;
    sa_family_t family = resolver->address.location.address.any.sa_family;
    if (family != AF_INET && family != AF_INET6)
        loader_error(loader, resolver->item.line,
                     "a resolver cannot be \"%s\"; write an IP address and port, as in 10.0.0.2:53",
                     resolver->address.text);
}

void check_endpoint(struct loader *loader, void *item) {
    struct endpoint_config *endpoint = item;
    const struct config_address *discover = &endpoint->discover;
    if (!discover->text && !endpoint->address.text)
        loader_error(loader, endpoint->item.line,
                     "an endpoint lacks \"address\"; add it, as in `- {address: 127.0.0.1:9001}`");
    else if (discover->text && endpoint->address.text)
        loader_error(loader, endpoint->item.line,
                     "an endpoint has both address and discover; make them two entries");
    else if (discover->text && !discover->location.host.data)
        loader_error(loader, config_line(item, discover),
                     "discover cannot be \"%s\"; write a DNS name and a port, or use \"address\"",
                     discover->text);
    else if (!discover->text && config_line(item, &endpoint->expect))
        loader_error(loader, config_line(item, &endpoint->expect),
                     "expect has no effect without discover; write `{discover: %s, expect: %zu}`",
                     endpoint->address.text, size_max(endpoint->expect, 1));
    if (discover->text)
        endpoint->address = *discover;
}

void check_health_check(struct loader *loader, void *item) {
    struct health_check_config *check = item;
    struct health_check_settings *settings = &check->settings;
    check->is_on = settings->interval_ns != 0;
    if (!settings->timeout_ns)
        settings->timeout_ns = settings->interval_ns / 2 * 3;
    const char *path = settings->path;
    while (path && *path > ' ' && *path <= '~' && *path != '#')
        path++;
    if (path && (*path || *settings->path != '/'))
        loader_error(loader, config_line(item, &settings->path),
                     "path cannot be \"%s\"; write one that starts with /, such as /healthz",
                     settings->path);
}

static void check_health_check_fits(struct loader *loader, const struct upstream_config *upstream) {
    const struct health_check_config *check = &upstream->health_check;
    bool is_grpc = upstream->connections.protocol == PROTOCOL_GRPC;
    if (is_grpc && check->settings.path)
        loader_error(loader, config_line(&check->item, &check->settings.path),
                     "a gRPC upstream is asked through grpc.health.v1; remove path, or give the "
                     "upstream an HTTP protocol");
    if (!is_grpc && check->settings.service)
        loader_error(loader, config_line(&check->item, &check->settings.service),
                     "an HTTP upstream has no service to ask about; write `path: /healthz`");
}

void check_balance(struct loader *loader, void *item) {
    struct balance_config *balance = item;
    if (balance->hash && !config_line(item, &balance->kind))
        balance->kind = BALANCE_HASH;
    if ((balance->kind == BALANCE_HASH) != (balance->hash != NULL))
        loader_error(loader, balance->item.line,
                     "hash goes with the name of a header; write `balance: {hash: x-user-id}`");
}

static void check_own_devices(struct loader *loader, const struct upstream_config *upstream) {
    const struct slot_queue_settings *own = &upstream->own_devices;
    const void *dependants[] = {&own->queue_limit, &own->on_cancel, &own->hold_limit_ns};
    for (size_t i = 0; i < LENGTH(dependants) && !own->slots; i++)
        if (config_line(&upstream->item, dependants[i]))
            loader_error(loader, config_line(&upstream->item, dependants[i]),
                         "queue_limit, on_cancel and hold_limit need \"slots\" beside them; add "
                         "that, or set them under devices");
}

void check_upstream(struct loader *loader, void *item) {
    struct upstream_config *upstream = item;
    if (strcmp(upstream->item.name, "local") == 0)
        loader_error(loader, upstream->item.line,
                     "the name \"local\" is kept for the gateway's own services; choose another");
    check_own_devices(loader, upstream);
    check_health_check_fits(loader, upstream);
    if (upstream->descriptors)
        read_descriptors(loader, upstream);

    upstream->balancing = (struct balance_settings){.kind = upstream->balance.kind,
                                                    .ejection = upstream->eject.settings};
    if (upstream->balance.hash)
        upstream->balancing.hash_header = text_of(upstream->balance.hash);
}

void check_header(struct loader *loader, void *item) {
    struct config_item *header = item;
    struct value name = {.key = "a header's name", .text = header->name, .line = header->line};
    parse_header_name(loader, name, &header->name);
}

void check_fanout(struct loader *loader, void *item) {
    const struct fanout_config *fanout = item;
    if (fanout->rules.quorum && fanout->rules.policy != POLICY_QUORUM)
        loader_error(loader, config_line(item, &fanout->rules.quorum),
                     "quorum has no effect with this policy; remove it, or write `policy: quorum`");
}

void check_merge(struct loader *loader, void *item) {
    struct merge_config *merge = item;
    bool ranks = merge->rule.top_k || merge->field || merge->by || config_line(item, &merge->order);
    merge->has_fields = ranks || merge->sums.count;
    const char *missing = !merge->rule.top_k ? "top_k"
                          : !merge->field    ? "field"
                          : !merge->by       ? "by"
                                             : NULL;
    if (ranks && missing)
        loader_error(loader, merge->item.line,
                     "merge lacks \"%s\"; write it as in `{top_k: 10, field: hits, by: score}`",
                     missing);
    else if (merge->sums.count > MERGE_MAX_SUMS)
        loader_error(loader, config_line(item, &merge->sums),
                     "sum has too many fields; name at most %d", MERGE_MAX_SUMS);
    else if (merge->has_fields && config_line(item, &merge->kind) && merge->kind != MERGE_CONCAT)
        loader_error(loader, config_line(item, &merge->kind),
                     "top_k and sum work on concatenated replies; remove \"kind\"");
    if (!merge->has_fields)
        return;
    struct text *sums = loader_allocate(loader, merge->sums.count, sizeof *sums);
    for (size_t i = 0; i < merge->sums.count; i++)
        sums[i] = text_of(merge->sums.at[i].field);
    merge->kind = MERGE_CONCAT;
    merge->rule.field = text_of(merge->field ? merge->field : "");
    merge->rule.by = text_of(merge->by ? merge->by : "");
    merge->rule.is_ascending = merge->order == ORDER_ASCENDING;
    merge->rule.sums = sums;
    merge->rule.sum_count = merge->sums.count;
}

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

void check_route(struct loader *loader, void *item) {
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
