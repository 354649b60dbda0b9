/* A route's `reply_headers`. It edits a head that the call delivers, and response_end_new edits
 * any other, such as that of a later filter's refusal. */
#include "gateway/filters/filter.h"
#include "rpc/base/memory.h"
#include "rpc/call/metadata.h"
#include "rpc/call/proxy_call.h"

#include <stdlib.h>

struct edited_call {
    struct proxy_call proxy;
    const struct filter *filter;
};

static struct headers edited_copy(const struct filter *filter, const struct headers *head) {
    struct headers copy = {0};
    headers_reserve(&copy, headers_footprint(head) +
                               headers_footprint(&filter->route->reply_headers.edits.added));
    headers_add_all(&copy, head);
    headers_edit(&copy, &filter->route->reply_headers.edits);
    return copy;
}

/* The call. */

static struct edited_call *edited_call_of(struct caller *caller) {
    return CONTAINER_OF(caller, struct edited_call, proxy.caller);
}

static void on_head(struct caller *caller, const struct headers *head) {
    struct edited_call *self = edited_call_of(caller);
    if (head == &grpc_plain_head) {
        call_deliver_head(&self->proxy.call, self->filter->state);
        return;
    }
    struct headers edited = edited_copy(self->filter, head);
    if (edited.is_broken)
        call_fail_no_memory(&self->proxy.call);
    call_deliver_head(&self->proxy.call, &edited);
    headers_fini(&edited);
}

static void on_done(struct caller *caller, struct status *status) {
    const struct route_config *route = edited_call_of(caller)->filter->route;
    headers_remove_spellings(&status->trailers, &route->reply_headers.edits.removed);
    proxy_call_on_done(caller, status);
}

static void edited_call_free(struct call *call) {
    memory_free(CONTAINER_OF(call, struct edited_call, proxy.call));
}

static struct call *edited_call_new(const struct filter *filter, struct filter_next next,
                                    struct request *request, struct caller *caller) {
    static const struct call_ops ops = {
        proxy_call_start,    proxy_call_send, proxy_call_half_close, proxy_call_credit,
        proxy_call_describe, proxy_call_stop, edited_call_free};
    static const struct caller_ops caller_ops = {on_head, proxy_call_on_data, proxy_call_on_credit,
                                                 on_done};
    struct edited_call *self = memory_allocate(sizeof *self);
    if (!self)
        return NULL;
    *self = (struct edited_call){.proxy.caller.ops = &caller_ops, .filter = filter};
    call_init(&self->proxy.call, &ops, next.loop, caller);
    self->proxy.inner = filters_open(next, request, &self->proxy.caller);
    if (!self->proxy.inner)
        call_fail_no_memory(&self->proxy.call);
    else if (call_has_ended(self->proxy.inner)) /* The front end then does not ask for the body. */
        call_end_taking(&self->proxy.call, &self->proxy.inner->status);
    return &self->proxy.call;
}

/* The filter. Its state is the edited form of the usual gRPC head. */

static bool is_used_by(const struct route_config *route) {
    return config_is_set(&route->reply_headers.item);
}

static void fini(struct filter *filter) {
    headers_fini(filter->state);
    free(filter->state);
}

static bool init(struct filter *filter, const struct filter_context *context) {
    struct headers *head = filter->state = malloc(sizeof *head);
    if (!head)
        return false;
    *head = edited_copy(filter, &grpc_plain_head);
    if (!head->is_broken)
        return true;
    fini(filter);
    return false;
}

static struct status on_request(const struct filter *filter, size_t reactor,
                                struct request *request) {
    request->reply_edits = &filter->route->reply_headers.edits;
    return (struct status){0};
}

const struct filter_ops reply_headers_filter = {.is_used_by = is_used_by,
                                                .init = init,
                                                .fini = fini,
                                                .on_request = on_request,
                                                .open = edited_call_new};
