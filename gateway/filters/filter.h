/* A route's filters, which can reject, edit, delay or observe its calls. They run outside the
 * codec, so they see the caller's own headers and bytes. A snapshot owns its filters, and all
 * reactors share them. To add a filter, write one file and add its row to table.c. */
#pragma once

#include "gateway/config/config.h"
#include "gateway/filters/credentials.h"
#include "gateway/stats/stats_store.h"

/* One filter of one route. A chain is an array of filters, whose last has no `ops`. */
struct filter {
    const struct filter_ops *ops;
    const struct route_config *route;
    void *state; /* Set by `init`. Several reactors may use it at once. */
};

/* The rest of a chain, and what follows it. A plain value, valid until the call is done. */
struct filter_next {
    const struct filter *filters; /* NULL for an empty chain. */
    struct loop *loop;
    size_t reactor; /* An index for per-reactor state, less than the configuration's `workers`. */
    call_open_fn *open;
    void *argument;
};

/* What `init` may use. The first three outlive the filter. */
struct filter_context {
    const struct config *config;
    const struct stats_store *stats;
    const struct providers *providers;
    /* State that survives reloads, by name: this snapshot's, and the last one's, if any. */
    struct name_table *states;
    const struct name_table *previous_states;
};

/* Returns the state that a filter of this snapshot or the last kept under `name`, or NULL. */
void *filter_state_find(const struct filter_context *context, struct text name);
/* `name` and `state` must last until the filter's `fini`. Returns false when memory runs out. */
MUST_USE bool filter_state_keep(const struct filter_context *context, struct text name,
                                void *state);

/* Every member but `is_used_by` is optional. */
struct filter_ops {
    bool (*is_used_by)(const struct route_config *route);
    /* These run on the control thread. `init` returns false when memory runs out. `fini` runs after
     * the route's last call is done, and only if `init` succeeded. */
    bool (*init)(struct filter *filter, const struct filter_context *context);
    void (*fini)(struct filter *filter);

    /* Runs before any call exists, and may edit the request. A failure rejects the request.
     * A relayed success answers a client's request, with its trailers as the reply's head. */
    struct status (*on_request)(const struct filter *filter, size_t reactor,
                                struct request *request);
    /* Runs after every filter's `on_request`. Returns a call as call_open_fn does, usually one that
     * wraps filters_open(next, ...) to delay it or to see its reply. See filter_call.h. */
    struct call *(*open)(const struct filter *filter, struct filter_next next,
                         struct request *request, struct caller *caller);
    /* Runs after `open` if `keys.awaits_fields` was set, once the keys are known. May reject. */
    struct status (*on_fields)(const struct filter *filter, struct filter_next next,
                               const struct request *request);
    /* Whether reflection may show the route to this caller. It must have no side effects. */
    bool (*allows)(const struct filter *filter, const struct credentials *credentials);
};

/* Every kind of filter, in the order in which they run. Ends in NULL. */
extern const struct filter_ops *const filter_table[];

/* Builds a route's chain from the rows of `table` that it uses. `*out` is NULL if it uses none.
 * Returns false when memory runs out. Free `*out` in either case. */
MUST_USE bool filters_new(const struct filter_ops *const *table,
                          const struct filter_context *context, const struct route_config *route,
                          struct filter **out);

/* The functions below accept an empty chain. */
void filters_free(struct filter *filters);
/* Runs each `on_request`, and stops at the first failure or answer. */
MUST_USE struct status filters_on_request(const struct filter *filters, size_t reactor,
                                          struct request *request);
/* Calls the next filter that has an `open`, or `next.open` if none is left. */
struct call *filters_open(struct filter_next next, struct request *request, struct caller *caller);
/* Runs each `on_fields`, and stops at the first failure. */
MUST_USE struct status filters_on_fields(struct filter_next next, const struct request *request);
bool filters_allow(const struct filter *filters, const struct credentials *credentials);
