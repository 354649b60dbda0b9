#include "gateway/config/repeats.h"

void check_retry(struct loader *loader, void *item) {
    const struct retry_config *retry = item;
    if (config_line(item, &retry->codes) && retry->codes.count == 0)
        loader_error(loader, config_line(item, &retry->codes),
                     "codes is empty; name a status, as in `codes: [unavailable]`");
}

void link_repeats(struct loader *loader, struct route_config *route,
                  const struct upstream_config *upstream) {
    const struct retry_config *retry = &route->retry;
    struct retry_policy *policy = &route->repeats;
    unsigned hedge_line = policy->hedge_ns ? config_line(&route->item, &policy->hedge_ns) : 0;
    route->has_repeats = retry->item.line || hedge_line;
    if (!route->has_repeats)
        return;
    if (!upstream) {
        loader_error(loader, hedge_line ? hedge_line : retry->item.line,
                     "\"local\" has no endpoints to try again; remove %s",
                     hedge_line ? "hedge" : "retry");
        return;
    }
    if (hedge_line && route->fanout.item.line)
        loader_error(loader, hedge_line,
                     "hedge needs a spare endpoint, and fanout calls them all; remove one of them");
    policy->attempts = retry->item.line ? retry->attempts : 1;
    policy->backoff_ns = retry->backoff_ns;
    policy->budget = upstream->retry_budget.settings;
    policy->codes = retry->codes.count ? 0 : 1U << RPC_UNAVAILABLE;
    for (size_t i = 0; i < retry->codes.count; i++)
        policy->codes |= 1U << (RPC_CANCELLED + retry->codes.at[i].failure);
}
