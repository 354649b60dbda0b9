/* A route's `retry` and `hedge`, and an upstream's `retry_budget`. */
#include "gateway/config/sections/sections.h"

static void check_retry(struct loader *loader, void *item) {
    const struct retry_config *retry = item;
    if (config_line(item, &retry->codes) && retry->codes.count == 0)
        loader_error(loader, config_line(item, &retry->codes),
                     "codes is empty; name a status, as in `codes: [unavailable]`");
}

static const struct option code_options[] = {
    {"code", offsetof(struct code_config, failure), &keyword_type, .is_required = true,
     KEYWORDS("cancelled", "unknown", "invalid_argument", "deadline_exceeded", "not_found",
              "already_exists", "permission_denied", "resource_exhausted", "failed_precondition",
              "aborted", "out_of_range", "unimplemented", "internal", "unavailable", "data_loss",
              "unauthenticated"),
     .help = "A gRPC status code, by name."},
};
static const struct section code_section = {"a code", "codes: [unavailable]",
                                            OPTIONS(struct code_config, code_options),
                                            .has_shorthand = true};

static const struct option retry_options[] = {
    {"attempts", offsetof(struct retry_config, attempts), &count_type, "3", .min = 1, .max = 10,
     .help = "The most attempts that a call gets, including the first."},
    {"codes", offsetof(struct retry_config, codes), .section = &code_section, .shape = SHAPE_LIST,
     .help = "The statuses to retry. The default is only `unavailable`."},
    {"backoff", offsetof(struct retry_config, backoff_ns), &duration_type, "25ms",
     .max = 60 * SECOND,
     .help = "The longest wait before the first retry. It doubles for each later retry, up to 16 "
             "times this value."},
};
const struct section retry_section = {"retry", "retry: {attempts: 3, codes: [unavailable]}",
                                      OPTIONS(struct retry_config, retry_options),
                                      .has_shorthand = true, .check = check_retry};

static const struct option retry_budget_options[] = {
    {"percent", offsetof(struct retry_budget_config, settings.percent), &count_type, "20",
     .max = 2000,
     .help = "Retries and hedges allowed for each 100 calls of the last 5 to 10 seconds."},
    {"floor", offsetof(struct retry_budget_config, settings.floor), &count_type, "50",
     .max = 1000000, .help = "Retries and hedges allowed in that time on top of `percent`."},
};
const struct section retry_budget_section = {
    "retry_budget", "retry_budget: {percent: 20}",
    OPTIONS(struct retry_budget_config, retry_budget_options)};

void link_retry_policy(struct loader *loader, struct route_config *route,
                       const struct upstream_config *upstream) {
    const struct retry_config *retry = &route->retry;
    struct retry_policy *policy = &route->retry_policy;
    unsigned hedge_line = policy->hedge_ns ? config_line(&route->item, &policy->hedge_ns) : 0;
    route->has_retry_policy = config_is_set(&retry->item) || hedge_line;
    if (!route->has_retry_policy)
        return;
    if (!upstream) {
        loader_error(loader, hedge_line ? hedge_line : retry->item.line,
                     "\"local\" has no endpoints to retry or hedge on; remove %s",
                     hedge_line ? "hedge" : "retry");
        return;
    }
    if (hedge_line && config_is_set(&route->fanout.item) && !upstream->shard_count)
        loader_error(loader, hedge_line,
                     "hedge needs a spare endpoint, and fanout calls them all; remove one of them, "
                     "or group the replicas with \"shard\"");
    policy->attempts = config_is_set(&retry->item) ? retry->attempts : 1;
    policy->backoff_ns = retry->backoff_ns;
    policy->budget = upstream->retry_budget.settings;
    policy->codes = retry->codes.count ? 0 : 1U << RPC_UNAVAILABLE;
    for (size_t i = 0; i < retry->codes.count; i++)
        policy->codes |= 1U << (RPC_CANCELLED + retry->codes.at[i].failure);
}
