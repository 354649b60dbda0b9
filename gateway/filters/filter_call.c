#include "gateway/filters/filter_call.h"

#include "rpc/base/memory.h"

void filter_call_deliver_head(struct filter_call *self, struct headers head) {
    if (head.is_broken)
        call_fail_no_memory(&self->proxy.call);
    call_deliver_head(&self->proxy.call, &head);
    headers_fini(&head);
}

static void filter_call_free(struct call *call) {
    memory_free(CONTAINER_OF(call, struct filter_call, proxy.call));
}

struct call *filter_call_new(const struct caller_ops *ops, const struct filter *filter,
                             struct filter_next next, struct request *request,
                             struct caller *caller) {
    static const struct call_ops call_ops = {
        proxy_call_start,    proxy_call_send, proxy_call_half_close, proxy_call_credit,
        proxy_call_describe, proxy_call_stop, filter_call_free};
    struct filter_call *self = memory_allocate(sizeof *self);
    if (!self)
        return NULL;
    *self = (struct filter_call){.proxy.caller.ops = ops, .filter = filter, .request = request};
    call_init(&self->proxy.call, &call_ops, next.loop, caller);
    self->proxy.inner = filters_open(next, request, &self->proxy.caller);
    if (!self->proxy.inner)
        call_fail_no_memory(&self->proxy.call);
    else if (call_has_ended(self->proxy.inner)) /* The front end then does not ask for the body. */
        call_end_taking(&self->proxy.call, &self->proxy.inner->status);
    return &self->proxy.call;
}
