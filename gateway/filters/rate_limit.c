/* A route's `rate_limit`. All reactors draw on the same buckets. A token is taken when the call is
 * opened, because a Gather may admit its calls more than once, or never make them. */
#include "gateway/filters/filter.h"
#include "gateway/keys/buckets.h"
#include "gateway/keys/key.h"

#include <stdlib.h>

/* Passed on at a reload, to the route that has the same conditions and key. */
struct limiter {
    size_t references; /* Control thread only. */
    struct string name;
    struct buckets *buckets;
};

struct rate_limit {
    struct limiter *limiter; /* A reference. */
    struct bucket_rate rate;
    const struct stats_store *stats;
};

/* Limiters. */

static void limiter_release(struct limiter *limiter) {
    if (!limiter || --limiter->references)
        return;
    buckets_free(limiter->buckets);
    string_fini(&limiter->name);
    free(limiter);
}

/* No value in a configuration has a line break. The sum ignores the order of the conditions. */
static void describe(const struct route_config *route, struct string *out) {
    const struct key_config *by = &route->rate_limit.by;
    const char *key = by->header ? by->header : by->field ? by->field : by->claim;
    uint64_t conditions = 0;
    for (size_t i = 0; i < route->headers.count; i++)
        conditions += text_hash(text_of(route->headers.at[i].item.name)) *
                      (text_hash(text_of(route->headers.at[i].value)) << 1 | 1);
    for (size_t i = 0; i < route->fields.count; i++)
        conditions -= text_hash(text_of(route->fields.at[i].item.name)) *
                      (text_hash(text_of(route->fields.at[i].value)) << 1 | 1);
    string_printf(out, "rate_limit\n%s\n%s\n%llx\n%d\n%s", route->match,
                  route->host ? route->host : "", (unsigned long long)conditions, (int)by->kind,
                  key ? key : "");
}

static struct limiter *limiter_for(const struct route_config *route,
                                   const struct filter_context *context) {
    struct string name = {0};
    describe(route, &name);
    struct limiter *limiter =
        name.is_broken ? NULL : filter_state_find(context, string_text(&name));
    if (limiter || name.is_broken || !(limiter = malloc(sizeof *limiter)))
        string_fini(&name);
    else
        *limiter = (struct limiter){0, name, buckets_new(route->rate_limit.by.kind != KEY_NONE)};
    if (!limiter)
        return NULL;
    limiter->references++;
    if (limiter->buckets && filter_state_keep(context, string_text(&limiter->name), limiter))
        return limiter;
    limiter_release(limiter);
    return NULL;
}

/* The filter. */

static bool is_used_by(const struct route_config *route) {
    return config_is_set(&route->rate_limit.item);
}

static bool init(struct filter *filter, const struct filter_context *context) {
    const struct rate_limit_config *config = &filter->route->rate_limit;
    struct rate_limit *self = malloc(sizeof *self);
    struct limiter *limiter = self ? limiter_for(filter->route, context) : NULL;
    if (!limiter) {
        free(self);
        return false;
    }
    *self = (struct rate_limit){limiter, {config->rate.interval_ns, config->burst}, context->stats};
    filter->state = self;
    return true;
}

static void fini(struct filter *filter) {
    struct rate_limit *self = filter->state;
    limiter_release(self->limiter);
    free(self);
}

/* Reads the key before `request_headers` can remove it. The router reads a key that is a field. */
static struct status on_request(const struct filter *filter, size_t reactor,
                                struct request *request) {
    const struct key_config *by = &filter->route->rate_limit.by;
    request->rate_group = key_group(by, key_of(by, request, NULL));
    return (struct status){0};
}

static struct status take(const struct filter *filter, struct filter_next next,
                          const struct request *request) {
    const struct rate_limit *self = filter->state;
    int64_t wait_ns =
        buckets_take(self->limiter->buckets, request->rate_group, self->rate, loop_now(next.loop));
    if (!wait_ns)
        return (struct status){0};
    /* It is counted here, because a Gather's call has no observer on its own route. */
    struct route_stats_shard *shard = stats_store_shard(self->stats, filter->route, next.reactor);
    counter_add(&shard->refusals[REFUSED_BY_RATE], 1);
    request->stats->met_rate_limit = true;
    struct status status =
        status_new(RPC_RESOURCE_EXHAUSTED, "%.*s is limited to %s (rate_limit)",
                   TEXT_ARGS(request_quoted_path(request)), filter->route->rate_limit.rate.text);
    headers_add_number(&status.trailers, TEXT("retry-after"),
                       (uint64_t)((wait_ns + SECOND - 1) / SECOND));
    return status;
}

static struct call *open_if_within_rate(const struct filter *filter, struct filter_next next,
                                        struct request *request, struct caller *caller) {
    if (!filter->route->rate_limit.by.field || !request->keys.awaits_fields) {
        struct status refusal = take(filter, next, request);
        if (refusal.code != RPC_OK)
            return call_new_ended(next.loop, caller, refusal);
    }
    return filters_open(next, request, caller);
}

static struct status on_fields(const struct filter *filter, struct filter_next next,
                               const struct request *request) {
    return filter->route->rate_limit.by.field ? take(filter, next, request) : (struct status){0};
}

const struct filter_ops rate_limit_filter = {.is_used_by = is_used_by,
                                             .init = init,
                                             .fini = fini,
                                             .on_request = on_request,
                                             .open = open_if_within_rate,
                                             .on_fields = on_fields};
