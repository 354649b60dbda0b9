#include "gateway/routing/deferred_call.h"

static struct deferred_call *deferred_of(struct call *call) {
    return CONTAINER_OF(call, struct deferred_call, proxy.call);
}

void deferred_call_send(struct call *call, struct slice data) {
    struct deferred_call *self = deferred_of(call);
    if (self->proxy.inner && !self->is_replaying)
        call_send(self->proxy.inner, data);
    else if (!buffer_add(&self->held, data))
        call_fail_no_memory(call);
}

void deferred_call_half_close(struct call *call) {
    if (!deferred_of(call)->is_replaying)
        proxy_call_half_close(call);
}

/* The inner call may credit at once, and our caller may then send more, or half-close. */
void deferred_call_proceed(struct deferred_call *self, struct call *inner) {
    self->proxy.inner = inner;
    if (!inner) {
        call_fail_no_memory(&self->proxy.call);
        return;
    }
    self->is_replaying = true;
    call_start(inner);
    while (self->held.length) {
        struct buffer sent = {0};
        buffer_splice(&sent, &self->held);
        call_send_buffer(inner, &sent);
        buffer_clear(&sent);
    }
    self->is_replaying = false;
    if (self->proxy.call.state == CALL_HALF_CLOSED)
        call_half_close(inner);
}
