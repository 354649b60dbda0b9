#include "rpc/upstream/endpoint.h"

#include "rpc/base/memory.h"
#include "rpc/transport/http1/client.h"
#include "rpc/transport/http2/client.h"
#include "rpc/upstream/standing.h"
#include "rpc/upstream/upstream.h"

#include <stdlib.h>

struct endpoint_call {
    union {
        struct client_call base;
        struct http2_call http2;
        struct http1_call http1;
    };
    struct endpoint *endpoint;
    const struct request *request; /* NULL if the call may outlive it. */
    struct call_identity identity; /* In that case. */
    struct request *edited;        /* What is sent in its place, or NULL. */
    struct waiter waiter;
};

/* Starting and ending. */

void endpoint_refresh(struct endpoint *endpoint) {
    bool was_down = endpoint->standing.is_down;
    standing_read_verdict(endpoint);
    if (endpoint->standing.is_down)
        pool_fail_waiting_calls(endpoint);
    if (endpoint->standing.is_down && !was_down && endpoint->upstream)
        upstream_tell_watches(endpoint->upstream, endpoint);
    pool_refresh(endpoint);
}

void endpoint_close(struct endpoint *endpoint) {
    endpoint->is_closed = true;
    standing_close(endpoint);
    pool_close(endpoint);
}

void endpoint_dispose_if_unused(struct endpoint *endpoint) {
    if (endpoint->references == 0 && endpoint->call_count == 0)
        loop_defer_flush(endpoint->loop, &endpoint->disposal);
}

/* Last in the turn, so that a status may borrow the endpoint's name until then. */
static void dispose(struct task *task) {
    struct endpoint *endpoint = CONTAINER_OF(task, struct endpoint, disposal);
    CHECK(endpoint->references == 0 && endpoint->call_count == 0);
    endpoint_close(endpoint);
    if (!pool_is_empty(&endpoint->pool))
        return; /* The last of them to close brings us back. */
    if (endpoint->upstream)
        upstream_forget(endpoint->upstream, endpoint);
    backend_release(endpoint->backend);
    free(endpoint);
}

void endpoint_release(struct endpoint *endpoint) {
    if (!endpoint)
        return;
    endpoint->references--;
    endpoint_dispose_if_unused(endpoint);
}

struct endpoint *endpoint_new(struct loop *loop, struct backend *backend,
                              struct upstream *upstream) {
    struct endpoint *endpoint = malloc(sizeof *endpoint);
    if (!endpoint)
        return NULL;
    *endpoint = (struct endpoint){.backend = backend_retain(backend),
                                  .upstream = upstream,
                                  .loop = loop,
                                  .references = 1,
                                  .disposal.run = dispose};
    pool_init(endpoint);
    standing_init(endpoint);
    return endpoint;
}

/* Calls. */

static struct endpoint_call *endpoint_call_of(struct call *call) {
    return CONTAINER_OF(call, struct endpoint_call, base.call);
}

static void endpoint_call_start(struct call *call) {
    struct endpoint *endpoint = endpoint_call_of(call)->endpoint;
    if (endpoint->standing.is_down)
        call_end(call, endpoint_down_status(endpoint));
    else
        pool_start_call(endpoint, &endpoint_call_of(call)->waiter);
}

static void endpoint_call_describe(struct call *call, struct string *out) {
    struct endpoint_call *self = endpoint_call_of(call);
    string_printf(out, "%s%s", self->waiter.queue ? "a connection to " : "",
                  self->endpoint->backend->label);
}

/* What a backend says of a call when the trouble is its own, and not the caller's. */
static bool is_fault(const struct status *status) {
    return status->code == RPC_UNAVAILABLE || status->code == RPC_INTERNAL ||
           status->code == RPC_UNKNOWN || status->code == RPC_DATA_LOSS;
}

static enum outcome judge(const struct client_call *call) {
    const struct status *status = &call->call.status;
    if (call->http_status >= 500) /* Even if a retry has cancelled it. */
        return OUTCOME_FAULT;
    if (call->http_status >= 400 && !is_fault(status))
        return OUTCOME_ERROR;
    if (status->code == RPC_OK)
        return OUTCOME_SUCCESS;
    if (status->is_relayed)
        return is_fault(status)                ? OUTCOME_FAULT
               : status->code == RPC_CANCELLED ? OUTCOME_NONE
                                               : OUTCOME_ERROR;
    if (call->is_blameless || status->replay == REPLAY_UNSENT || status->code == RPC_CANCELLED)
        return OUTCOME_NONE;
    return is_fault(status) ? OUTCOME_FAULT : call->was_rejected ? OUTCOME_ERROR : OUTCOME_NONE;
}

static void note_outcome(struct endpoint_call *self) {
    struct endpoint *endpoint = self->endpoint;
    enum outcome outcome = judge(&self->base);
    if (outcome == OUTCOME_NONE || !endpoint->upstream || endpoint->is_removed ||
        endpoint->is_closed)
        return;
    bool needs_identity = outcome == OUTCOME_FAULT || endpoint->upstream->suspects.first;
    if (needs_identity && self->request)
        self->identity = call_identity_of(endpoint->upstream, self->request);
    standing_note_outcome(endpoint, outcome, needs_identity ? &self->identity : NULL);
}

/* A health check is no load. Other loops hear only of the first call and the last. */
static void count_call(struct endpoint *endpoint, bool is_starting) {
    bool is_news = is_starting ? endpoint->call_count++ == 0 : --endpoint->call_count == 0;
    if (!is_news || !endpoint->upstream)
        return;
    endpoint->upstream->busy_endpoints += is_starting ? 1 : -1;
    atomic_fetch_add_explicit(&endpoint->backend->busy_loops, is_starting ? 1 : -1,
                              memory_order_relaxed);
}

static void endpoint_call_stop(struct call *call) {
    struct endpoint_call *self = endpoint_call_of(call);
    struct endpoint *endpoint = self->endpoint;
    call->status.endpoint = endpoint->backend->name;
    note_outcome(self);
    wait_queue_remove(&self->waiter);
    endpoint->pool.transport->stop(&self->base);
    count_call(endpoint, false);
    endpoint_dispose_if_unused(endpoint);
}

static void endpoint_call_free(struct call *call) {
    edited_request_free(endpoint_call_of(call)->edited);
    memory_free(endpoint_call_of(call));
}

/* Bytes go straight to the protocol, with no second indirect call. */
#define CALL_OPS(protocol)                                                                         \
    {                                                                                              \
        .start = endpoint_call_start, .send = protocol##_call_send,                                \
        .half_close = protocol##_call_half_close, .credit = protocol##_call_credit,                \
        .describe = endpoint_call_describe, .stop = endpoint_call_stop, .free = endpoint_call_free \
    }

struct call *endpoint_call_new(struct endpoint *endpoint, const struct request *request,
                               struct caller *caller) {
    static const struct call_ops http2_ops = CALL_OPS(http2), http1_ops = CALL_OPS(http1);
    enum protocol protocol = endpoint->backend->settings.protocol;
    struct endpoint_call *self = memory_allocate(sizeof *self);
    if (!self)
        return NULL;
    memset(self, 0, sizeof *self); /* An initialiser would zero only the union's first member. */
    const struct request_edits *edits = endpoint->backend->settings.edits;
    if (edits && !(self->edited = edited_request_new(request, edits))) {
        memory_free(self);
        return NULL;
    }
    self->base.request = edits ? self->edited : request;
    self->base.fixed_fields = edits ? &edits->fields : NULL;
    self->base.peer = endpoint->backend->label;
    self->base.enforces_grpc = protocol != PROTOCOL_HTTP2;
    self->base.usage = request->usage;
    self->base.has_slot = endpoint->backend->needs_slot;
    self->endpoint = endpoint;
    self->waiter.call = &self->base;
    if (!self->base.has_slot)
        self->request = request;
    else if (endpoint->upstream && !endpoint->is_removed)
        self->identity = call_identity_of(endpoint->upstream, request);
    (protocol == PROTOCOL_HTTP1 ? &self->http1.output : &self->http2.stream.output)->account =
        request->account;
    call_init(&self->base.call, protocol == PROTOCOL_HTTP1 ? &http1_ops : &http2_ops,
              endpoint->loop, caller);
    count_call(endpoint, true);
    return &self->base.call;
}

bool endpoint_call_has_left(const struct call *call) {
    const struct endpoint_call *self = CONTAINER_OF(call, const struct endpoint_call, base.call);
    return !call_has_ended(call) && self->endpoint->pool.transport->has_left(&self->base);
}
