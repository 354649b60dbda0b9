#include "rpc/upstream/subchannel.h"

#include "rpc/base/memory.h"
#include "rpc/transport/http1/client.h"
#include "rpc/transport/http2/client.h"
#include "rpc/upstream/channel.h"
#include "rpc/upstream/subchannel_health.h"

#include <stdlib.h>

struct subchannel_call {
    union {
        struct client_call base;
        struct http2_call http2;
        struct http1_call http1;
    };
    struct subchannel *subchannel;
    const struct request *request; /* NULL if the call may outlive its request. */
    struct call_identity identity; /* Computed in advance if `request` is NULL. */
    struct request *edited;        /* Sent instead of the original request, unless NULL. */
    int64_t started_ns;            /* Zero for the gateway's own requests, which are not counted. */
    struct connection_waiter waiter;
};

void subchannel_refresh(struct subchannel *subchannel) {
    bool was_down = subchannel->health.is_down;
    subchannel_health_refresh(subchannel);
    if (subchannel->health.is_down)
        connection_pool_fail_waiting(subchannel);
    if (subchannel->health.is_down && !was_down && subchannel->channel)
        channel_notify_watchers(subchannel->channel, subchannel);
    connection_pool_refresh(subchannel);
}

void subchannel_close(struct subchannel *subchannel) {
    subchannel->is_closed = true;
    subchannel_health_close(subchannel);
    connection_pool_close(subchannel);
}

void subchannel_dispose_if_unused(struct subchannel *subchannel) {
    if (subchannel->references == 0 && subchannel->call_count == 0)
        loop_defer_flush(subchannel->loop, &subchannel->disposal);
}

/* Runs last in the turn, so that a status may borrow the endpoint's name until then. */
static void dispose(struct task *task) {
    struct subchannel *subchannel = CONTAINER_OF(task, struct subchannel, disposal);
    CHECK(subchannel->references == 0 && subchannel->call_count == 0);
    subchannel_close(subchannel);
    if (!connection_pool_is_empty(&subchannel->pool))
        return; /* Each connection schedules this task again when it closes. */
    link_remove(&subchannel->link);
    if (subchannel->channel)
        channel_free_if_unused(subchannel->channel);
    endpoint_stats_detach(subchannel->endpoint->stats, &subchannel->recorder);
    endpoint_release(subchannel->endpoint);
    free(subchannel);
}

void subchannel_release(struct subchannel *subchannel) {
    if (!subchannel)
        return;
    subchannel->references--;
    subchannel_dispose_if_unused(subchannel);
}

struct subchannel *subchannel_new(struct loop *loop, struct endpoint *endpoint,
                                  struct channel *channel) {
    struct subchannel *subchannel = malloc(sizeof *subchannel);
    if (!subchannel)
        return NULL;
    *subchannel = (struct subchannel){.endpoint = endpoint_retain(endpoint),
                                      .channel = channel,
                                      .loop = loop,
                                      .references = 1,
                                      .disposal.run = dispose};
    endpoint_stats_attach(endpoint->stats, &subchannel->recorder);
    connection_pool_init(subchannel);
    subchannel_health_refresh(subchannel);
    return subchannel;
}

static struct subchannel_call *subchannel_call_of(struct call *call) {
    return CONTAINER_OF(call, struct subchannel_call, base.call);
}

static void subchannel_call_start(struct call *call) {
    struct subchannel *subchannel = subchannel_call_of(call)->subchannel;
    if (subchannel->health.is_down)
        call_end(call, subchannel_down_status(subchannel));
    else
        connection_pool_start_call(subchannel, &subchannel_call_of(call)->waiter);
}

static void subchannel_call_describe(struct call *call, struct string *out) {
    struct subchannel_call *self = subchannel_call_of(call);
    string_printf(out, "%s%s", self->waiter.queue ? "a connection to " : "",
                  self->subchannel->endpoint->label);
}

/* True for the codes that blame the backend rather than the caller. */
static bool is_server_error(const struct status *status) {
    return status->code == RPC_UNAVAILABLE || status->code == RPC_INTERNAL ||
           status->code == RPC_UNKNOWN || status->code == RPC_DATA_LOSS;
}

static enum outcome classify_outcome(const struct client_call *call) {
    const struct status *status = &call->call.status;
    if (call->http_status >= 500) /* This counts even if a retry has cancelled the call. */
        return OUTCOME_SERVER_ERROR;
    if (call->http_status >= 400 && !is_server_error(status))
        return OUTCOME_CLIENT_ERROR;
    if (status->code == RPC_OK)
        return OUTCOME_SUCCESS;
    if (status->is_relayed)
        return is_server_error(status)         ? OUTCOME_SERVER_ERROR
               : status->code == RPC_CANCELLED ? OUTCOME_NONE
                                               : OUTCOME_CLIENT_ERROR;
    if (call->is_failure_ignored || status->replay == REPLAY_UNSENT ||
        status->code == RPC_CANCELLED)
        return OUTCOME_NONE;
    return is_server_error(status) ? OUTCOME_SERVER_ERROR
           : call->was_reset       ? OUTCOME_CLIENT_ERROR
                                   : OUTCOME_NONE;
}

static void note_outcome(struct subchannel_call *self) {
    struct subchannel *subchannel = self->subchannel;
    enum outcome outcome = classify_outcome(&self->base);
    if (outcome == OUTCOME_NONE || !subchannel->channel || subchannel->is_removed ||
        subchannel->is_closed)
        return;
    bool needs_identity =
        outcome == OUTCOME_SERVER_ERROR || subchannel->peers->outlier_candidates.first;
    if (needs_identity && self->request)
        self->identity = call_identity_of(subchannel->channel, self->request);
    subchannel_health_note_outcome(subchannel, outcome, needs_identity ? &self->identity : NULL);
}

/* The gateway cancels an attempt whose HTTP status it rejects, or whose deadline has passed. Such
 * an attempt counts under that cause, not as CANCELLED. */
static enum rpc_code code_to_record(const struct client_call *call) {
    const struct status *status = &call->call.status;
    if (status->code != RPC_OK && status->code != RPC_CANCELLED)
        return status->code;
    if (call->http_status >= 400)
        return rpc_code_from_http(call->http_status);
    return status->code == RPC_CANCELLED && loop_now(call->call.loop) >= call->deadline_ns
               ? RPC_DEADLINE_EXCEEDED
               : status->code;
}

/* Health checks do not count as load. Only the first and last call update the shared counter. */
static void count_call(struct subchannel *subchannel, bool is_starting) {
    bool has_changed = is_starting ? subchannel->call_count++ == 0 : --subchannel->call_count == 0;
    if (!has_changed || !subchannel->channel)
        return;
    subchannel->channel->busy_subchannels += is_starting ? 1 : -1;
    atomic_fetch_add_explicit(&subchannel->endpoint->busy_loops, is_starting ? 1 : -1,
                              memory_order_relaxed);
}

static void subchannel_call_stop(struct call *call) {
    struct subchannel_call *self = subchannel_call_of(call);
    struct subchannel *subchannel = self->subchannel;
    call->status.endpoint = subchannel->endpoint->name;
    note_outcome(self);
    if (self->started_ns)
        endpoint_recorder_add(&subchannel->recorder, code_to_record(&self->base),
                              loop_recent(call->loop) - self->started_ns);
    wait_queue_remove(&self->waiter);
    subchannel->pool.transport->stop(&self->base);
    count_call(subchannel, false);
    subchannel_dispose_if_unused(subchannel);
}

static void subchannel_call_free(struct call *call) {
    edited_request_free(subchannel_call_of(call)->edited);
    memory_free(subchannel_call_of(call));
}

/* Bytes go straight to the protocol, with no second indirect call. */
#define CALL_OPS(protocol)                                                          \
    {                                                                               \
        .start = subchannel_call_start, .send = protocol##_call_send,               \
        .half_close = protocol##_call_half_close, .credit = protocol##_call_credit, \
        .describe = subchannel_call_describe, .stop = subchannel_call_stop,         \
        .free = subchannel_call_free                                                \
    }

struct call *subchannel_call_new(struct subchannel *subchannel, const struct request *request,
                                 struct caller *caller) {
    static const struct call_ops http2_ops = CALL_OPS(http2), http1_ops = CALL_OPS(http1);
    enum protocol protocol = subchannel->endpoint->settings.protocol;
    struct subchannel_call *self = memory_allocate(sizeof *self);
    if (!self)
        return NULL;
    memset(self, 0, sizeof *self); /* An initialiser would zero only the union's first member. */
    const struct request_edits *edits = subchannel->endpoint->settings.edits;
    if (edits && !(self->edited = edited_request_new(request, edits))) {
        memory_free(self);
        return NULL;
    }
    self->base.request = edits ? self->edited : request;
    self->base.fixed_fields = edits ? &edits->fields : NULL;
    self->base.peer = subchannel->endpoint->label;
    self->base.enforces_grpc = protocol != PROTOCOL_HTTP2;
    self->base.usage = request->usage;
    self->base.has_slot = subchannel->endpoint->needs_slot;
    self->base.deadline_ns = request->deadline_ns;
    self->started_ns = request->account ? loop_recent(subchannel->loop) : 0;
    self->subchannel = subchannel;
    self->waiter.call = &self->base;
    if (!self->base.has_slot)
        self->request = request;
    else if (subchannel->channel && !subchannel->is_removed)
        self->identity = call_identity_of(subchannel->channel, request);
    (protocol == PROTOCOL_HTTP1 ? &self->http1.output : &self->http2.stream.output)->account =
        request->account;
    call_init(&self->base.call, protocol == PROTOCOL_HTTP1 ? &http1_ops : &http2_ops,
              subchannel->loop, caller);
    count_call(subchannel, true);
    return &self->base.call;
}

bool subchannel_call_is_head_sent(const struct call *call) {
    const struct subchannel_call *self =
        CONTAINER_OF(call, const struct subchannel_call, base.call);
    return !call_has_ended(call) && self->subchannel->pool.transport->is_head_sent(&self->base);
}
