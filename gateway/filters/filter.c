#include "gateway/filters/filter.h"

#include <stdlib.h>

void *filter_state_find(const struct filter_context *context, struct text name) {
    void *state = name_table_find(context->states, name);
    return state || !context->previous_states ? state
                                              : name_table_find(context->previous_states, name);
}

bool filter_state_keep(const struct filter_context *context, struct text name, void *state) {
    return name_table_find(context->states, name) || name_table_add(context->states, name, state);
}

bool filters_new(const struct filter_ops *const *table, const struct filter_context *context,
                 const struct route_config *route, struct filter **out) {
    size_t count = 0;
    for (size_t i = 0; table[i]; i++)
        count += table[i]->is_used_by(route);
    struct filter *unused = *out = count ? calloc(count + 1, sizeof **out) : NULL;
    for (size_t i = 0; unused && table[i]; i++) {
        if (!table[i]->is_used_by(route))
            continue;
        unused->route = route;
        if (table[i]->init && !table[i]->init(unused, context))
            return false;
        unused++->ops = table[i];
    }
    return unused || !count;
}

void filters_free(struct filter *filters) {
    for (struct filter *filter = filters; filter && filter->ops; filter++)
        if (filter->ops->fini)
            filter->ops->fini(filter);
    free(filters);
}

struct status filters_on_request(const struct filter *filters, size_t reactor,
                                 struct request *request) {
    struct status status = {0};
    for (const struct filter *filter = filters; filter && filter->ops; filter++) {
        if (filter->ops->on_request)
            status = filter->ops->on_request(filter, reactor, request);
        if (status.code != RPC_OK || status.is_relayed)
            break;
    }
    return status;
}

struct call *filters_open(struct filter_next next, struct request *request, struct caller *caller) {
    while (next.filters && next.filters->ops) {
        const struct filter *filter = next.filters++;
        if (filter->ops->open)
            return filter->ops->open(filter, next, request, caller);
    }
    return next.open(next.argument, request, caller);
}

struct status filters_on_fields(struct filter_next next, const struct request *request) {
    struct status status = {0};
    while (next.filters && next.filters->ops && status.code == RPC_OK) {
        const struct filter *filter = next.filters++;
        if (filter->ops->on_fields)
            status = filter->ops->on_fields(filter, next, request);
    }
    return status;
}

bool filters_allow(const struct filter *filters, const struct credentials *credentials) {
    for (const struct filter *filter = filters; filter && filter->ops; filter++)
        if (filter->ops->allows && !filter->ops->allows(filter, credentials))
            return false;
    return true;
}
