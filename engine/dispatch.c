#include "engine/dispatch.h"

#include "engine/delivery.h"

#include <stdlib.h>

_Static_assert((int)PRIORITY_COUNT == (int)WATCH_RANKS, "a priority is a rank among watches");

struct dispatch {
    struct call call;
    struct upstream *upstream;
    struct endpoint *choice; /* The balancer's. A reference. */
    bool is_pinned, was_admitted;
    bool is_last_resort; /* A shunned endpoint will do. */
    struct trail *trail; /* Or NULL. Borrowed only until it runs. */
    struct request request;
    uint64_t kind; /* A hash of its path. */

    /* While it waits. */
    struct claimant claimant;
    struct ticket *ticket;
    int64_t queued_since_ns;
    struct watch watch;
    struct buffer held;

    /* While it runs. */
    struct device *device; /* Whose slot it has, if any. */
    int64_t started_ns;
    int64_t hold_limit_ns; /* Zero unless the slot is held beyond a cancel. */
    struct caller caller;
    struct call *work;
    const char *endpoint_name; /* It lasts as long as `work`. */
    struct delivery delivery;
    size_t reply_uncredited;
    bool is_completed; /* A held slot keeps the dispatch alive after that. */
};

static struct dispatch *dispatch_of(struct call *call) {
    return CONTAINER_OF(call, struct dispatch, call);
}

static struct dispatch *dispatch_of_caller(struct caller *caller) {
    return CONTAINER_OF(caller, struct dispatch, caller);
}

static struct device *device_of(const struct endpoint *endpoint) {
    return worker_device(endpoint->backend);
}

static void release_slot(struct dispatch *self) {
    if (self->device)
        device_return_slot(self->device);
    self->device = NULL;
}

/* Waiting. */

static size_t count_candidates(const struct dispatch *self) {
    return self->is_pinned ? 1 : self->upstream->lineup->count;
}

static bool will_do(const struct dispatch *self, const struct endpoint *endpoint) {
    return endpoint_will_do(endpoint, self->is_last_resort) &&
           (endpoint == self->choice || !trail_has(self->trail, endpoint));
}

/* In order of preference: the balancer's choice, then the others in turn. NULL if it will not do.
 */
static struct endpoint *candidate(const struct dispatch *self, size_t rank) {
    CHECK(self->choice);
    const struct lineup *lineup = self->upstream->lineup;
    struct endpoint *endpoint =
        rank ? lineup_at(lineup, (self->choice->index + rank) % lineup->count) : self->choice;
    return will_do(self, endpoint) ? endpoint : NULL;
}

static void forget_ticket(struct dispatch *self) {
    if (self->ticket)
        notes_add_wait(self->request.notes, self->queued_since_ns, loop_now(self->call.loop));
    self->ticket = NULL;
}

static void stop_waiting(struct dispatch *self) {
    ticket_withdraw(self->ticket);
    forget_ticket(self);
    link_remove(&self->watch.link);
}

static void run(struct dispatch *self, struct endpoint *endpoint, struct device *device) {
    stop_waiting(self);
    self->device = device;
    self->started_ns = loop_now(self->call.loop);
    int64_t remaining_ns = self->request.deadline_ns - self->started_ns;
    if (remaining_ns <= 0) {
        call_expire(&self->call); /* Its timer has yet to fire. */
        return;
    }
    if (device && device_is_hopeless(device, self->kind, remaining_ns)) {
        call_fail(&self->call, RPC_DEADLINE_EXCEEDED,
                  "upstream %s: the wait for device %s left too little time for the call",
                  self->upstream->cluster->name, device_settings(device).name);
        return;
    }
    struct device_settings settings =
        device ? device_settings(device) : (struct device_settings){0};
    if (settings.on_cancel == ON_CANCEL_HOLD) {
        self->hold_limit_ns = settings.hold_limit_ns;
        self->request.deadline_ns = NEVER;
    }
    trail_note(self->trail, endpoint);
    self->endpoint_name = endpoint->backend->name;
    self->work = endpoint_call_new(endpoint, &self->request, &self->caller);
    if (!self->work) {
        call_fail_to_hold(&self->call);
        return;
    }
    call_start_inner(&self->call, self->work, &self->held);
    buffer_clear(&self->held);
}

static bool join_queue(struct dispatch *self, const struct endpoint *endpoint) {
    size_t place =
        self->is_pinned ? 0 : self->upstream->lineup->roster->seats[endpoint->index].place;
    return ticket_join(self->ticket, place, device_of(endpoint), self->was_admitted);
}

static void wait_for_slot(struct dispatch *self) {
    self->ticket = ticket_new(self->call.loop, &self->claimant, count_candidates(self));
    if (!self->ticket) {
        call_fail_to_hold(&self->call);
        return;
    }
    self->queued_since_ns = loop_now(self->call.loop);
    struct device *full = NULL;
    bool is_queued = false;
    for (size_t rank = 0; rank < count_candidates(self); rank++) {
        const struct endpoint *endpoint = candidate(self, rank);
        if (!endpoint)
            continue;
        if (join_queue(self, endpoint))
            is_queued = true;
        else
            full = device_of(endpoint);
    }
    if (is_queued) {
        self->was_admitted = true;
        list_append(&self->upstream->watches, &self->watch.link);
    } else if (full) {
        struct device_settings settings = device_settings(full);
        call_fail(&self->call, RPC_RESOURCE_EXHAUSTED,
                  "upstream %s: the queue of device %s is full (queue_limit: %zu)",
                  self->upstream->cluster->name, settings.name, settings.queue_limit);
    } else {
        call_end(&self->call, endpoint_down_status(self->choice));
    }
}

static void dispatch_start(struct call *call) {
    struct dispatch *self = dispatch_of(call);
    for (size_t rank = 0; rank < count_candidates(self); rank++) {
        struct endpoint *endpoint = candidate(self, rank);
        if (endpoint && (!device_of(endpoint) || device_try_take(device_of(endpoint)))) {
            run(self, endpoint, device_of(endpoint));
            return;
        }
    }
    wait_for_slot(self);
}

/* Workers may share a device, and the balancer's choice dates from before the wait. */
static struct endpoint *pick_on_device(const struct dispatch *self, const struct device *device) {
    struct endpoint *best = NULL;
    for (size_t rank = 0; rank < count_candidates(self); rank++) {
        struct endpoint *endpoint = candidate(self, rank);
        if (!endpoint || device_of(endpoint) != device)
            continue;
        if (!best || endpoint->call_count < best->call_count)
            best = endpoint;
        if (best->call_count == 0 ||
            self->upstream->lineup->roster->balance.kind == BALANCE_ROUND_ROBIN)
            break;
    }
    return best;
}

static void on_grant(struct claimant *claimant, struct device *device) {
    struct dispatch *self = CONTAINER_OF(claimant, struct dispatch, claimant);
    struct endpoint *endpoint = pick_on_device(self, device);
    forget_ticket(self);
    if (endpoint) {
        run(self, endpoint, device);
        return;
    }
    /* The device's workers went down while the call waited. It keeps its turn elsewhere. */
    device_return_slot(device);
    stop_waiting(self);
    dispatch_start(&self->call);
}

/* Whoever made this call makes another, which keeps its turn. */
static void start_over(struct dispatch *self) {
    struct status status = status_new(RPC_UNAVAILABLE, "the endpoints of upstream %s changed",
                                      self->upstream->cluster->name);
    status.replay = REPLAY_UNSENT;
    call_end(&self->call, status);
}

/* A frozen worker frees no slot, so a call that waits for it alone must not wait to find out. */
static void on_pinned_news(struct watch *watch, struct endpoint *endpoint) {
    struct dispatch *self = CONTAINER_OF(watch, struct dispatch, watch);
    if (self->choice->standing.is_down)
        call_end(&self->call, endpoint_down_status(self->choice));
    else if (!endpoint && self->choice->is_removed)
        start_over(self);
}

static void on_news(struct watch *watch, struct endpoint *endpoint) {
    struct dispatch *self = CONTAINER_OF(watch, struct dispatch, watch);
    if (!endpoint) {
        start_over(self);
    } else if (endpoint->is_removed || !will_do(self, endpoint)) {
        return;
    } else if (device_of(endpoint)) { /* It serves the calls that queued while it was away. */
        CHECK(join_queue(self, endpoint));
    } else {
        run(self, endpoint, NULL);
    }
}

/* From the worker to our caller. */

static void on_head(struct caller *caller, const struct headers *head) {
    struct dispatch *self = dispatch_of_caller(caller);
    self->delivery.is_acknowledged = true;
    call_deliver_head(&self->call, head);
}

static void on_data(struct caller *caller, struct slice data) {
    struct dispatch *self = dispatch_of_caller(caller);
    if (call_has_ended(&self->call)) {
        call_credit(self->work, data.length); /* Nobody is listening; let the worker finish. */
        return;
    }
    self->reply_uncredited += data.length;
    call_deliver_data(&self->call, data);
}

static void on_credit(struct caller *caller, size_t length) {
    struct dispatch *self = dispatch_of_caller(caller);
    self->delivery.delivered += length;
    call_deliver_credit(&self->call, length);
}

static void on_done(struct caller *caller, struct status *status) {
    struct dispatch *self = dispatch_of_caller(caller);
    self->work = NULL;
    if (self->device && status->code == RPC_OK)
        device_note_success(self->device, self->kind, loop_now(self->call.loop) - self->started_ns);
    release_slot(self);
    if (self->is_completed)
        free(self);
    else
        call_end(&self->call, status_take(status));
}

/* From our caller to the worker. */

static void dispatch_send(struct call *call, struct slice data) {
    struct dispatch *self = dispatch_of(call);
    delivery_note(&self->delivery, data);
    if (self->work)
        call_send(self->work, data);
    else if (!buffer_add(&self->held, data))
        call_fail_to_hold(call);
}

static void dispatch_half_close(struct call *call) {
    struct dispatch *self = dispatch_of(call);
    self->delivery.is_whole = true;
    if (self->work)
        call_half_close(self->work);
}

static void dispatch_credit(struct call *call, size_t length) {
    struct dispatch *self = dispatch_of(call);
    self->reply_uncredited -= length;
    call_credit(self->work, length);
}

static void dispatch_describe(struct call *call, struct string *out) {
    struct dispatch *self = dispatch_of(call);
    if (self->work)
        call_describe(self->work, out);
    else
        string_printf(out, "a slot for upstream %s (device %s)", self->upstream->cluster->name,
                      device_settings(self->device ? self->device : device_of(self->choice)).name);
}

static void dispatch_stop(struct call *call) {
    struct dispatch *self = dispatch_of(call);
    stop_waiting(self);
    if (!self->work) {
        release_slot(self);
        return;
    }
    call->status.endpoint = self->endpoint_name;
    if (self->hold_limit_ns && endpoint_call_has_left(self->work) &&
        delivery_may_have_started_work(&self->delivery)) {
        /* The one inner call that outlives its maker. It borrows nothing, now that it has left. */
        call_credit(self->work, self->reply_uncredited);
        call_set_deadline(self->work, loop_after(call->loop, self->hold_limit_ns));
    } else {
        call_cancel(self->work);
    }
}

static void dispatch_free(struct call *call) {
    struct dispatch *self = dispatch_of(call);
    buffer_clear(&self->held);
    endpoint_release(self->choice);
    self->is_completed = true;
    if (!self->work)
        free(self);
}

static struct call *dispatch_new(const struct gate *gate, const struct attempt *attempt) {
    static const struct call_ops ops = {.start = dispatch_start,
                                        .send = dispatch_send,
                                        .half_close = dispatch_half_close,
                                        .credit = dispatch_credit,
                                        .describe = dispatch_describe,
                                        .stop = dispatch_stop,
                                        .free = dispatch_free};
    static const struct caller_ops caller_ops = {on_head, on_data, on_credit, on_done};
    struct dispatch *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (struct dispatch){
        .upstream = attempt->upstream,
        .choice = endpoint_retain(attempt->endpoint),
        .is_last_resort = attempt->is_pinned || attempt->endpoint->standing.is_shunned,
        .is_pinned = attempt->is_pinned,
        .was_admitted = attempt->is_repeat,
        .trail = attempt->trail,
        .request = *attempt->request,
        .kind = text_hash(attempt->request->path),
        .claimant = {gate->rank, attempt->request->arrival_ns, on_grant},
        .watch = {.rank = gate->rank, .on_news = attempt->is_pinned ? on_pinned_news : on_news},
        .caller.ops = &caller_ops,
        .held.account = attempt->request->account,
        .delivery.is_grpc = attempt->request->is_grpc};
    call_init(&self->call, &ops, attempt->upstream->loop, attempt->caller);
    return &self->call;
}

const struct gate *slot_gate(enum priority priority) {
    static const struct gate gates[PRIORITY_COUNT] = {{dispatch_new, PRIORITY_HIGH},
                                                      {dispatch_new, PRIORITY_NORMAL},
                                                      {dispatch_new, PRIORITY_LOW}};
    return &gates[priority];
}

bool roster_index_devices(struct roster *roster) {
    struct name_table firsts = {0};
    bool is_sound = true;
    for (size_t i = 0; i < roster->count && is_sound; i++) {
        struct seat *seat = &roster->seats[i];
        struct worker *worker = CONTAINER_OF(seat->backend, struct worker, backend);
        const struct seat *first = name_table_find(&firsts, NAME_OF_POINTER(worker->device));
        seat->place = first ? first->place : i;
        is_sound = first || name_table_add(&firsts, NAME_OF_POINTER(worker->device), seat);
    }
    name_table_fini(&firsts);
    return is_sound;
}
