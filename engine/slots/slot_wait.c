#include "engine/slots/slot_wait.h"

#include "rpc/trace/conventions.h"

_Static_assert((int)PRIORITY_COUNT == (int)WATCHER_RANKS, "a priority is a watcher rank");

static struct slot_queue *queue_of(const struct subchannel *subchannel) {
    return device_endpoint_slots(subchannel->endpoint);
}

/* Do not use this for a pinned call, whose choice may have been removed and so have no peers. Any
 * other call is replayed as soon as its choice is removed. */
static const struct subchannel_group *group_of(const struct slot_wait *self) {
    return self->stays_in_shard ? self->choice->peers : &self->channel->all;
}

static size_t count_candidates(const struct slot_wait *self) {
    return self->is_pinned ? 1 : group_of(self)->count;
}

/* A failing backend always has a free slot, so it is skipped unless the choice is failing too. */
static bool is_eligible(const struct slot_wait *self, const struct subchannel *subchannel) {
    bool is_worse = subchannel_is_failing(subchannel) && !subchannel_is_failing(self->choice);
    return subchannel_is_usable(subchannel, self->accepts_last_resort) && !is_worse &&
           (subchannel == self->choice || !tried_endpoints_has(self->tried, subchannel));
}

/* Rank 0 is the balancer's choice, and the others follow in list order. NULL if not eligible. */
static struct subchannel *candidate(const struct slot_wait *self, size_t rank) {
    CHECK(self->choice);
    struct subchannel *subchannel = self->choice;
    if (rank) {
        const struct subchannel_group *group = group_of(self);
        subchannel =
            subchannel_group_at(group, (subchannel->index - group->first + rank) % group->count);
    }
    return is_eligible(self, subchannel) ? subchannel : NULL;
}

static void forget_request(struct slot_wait *self) {
    if (!self->request)
        return;
    self->request = NULL;
    int64_t now_ns = loop_now(self->call->loop);
    request_stats_add_wait(self->stats, self->queued_since_ns, now_ns);
    trace_wait(self->stats->span, self->queued_since_ns, now_ns, self->channel->upstream->name);
}

void slot_wait_stop(struct slot_wait *self) {
    slot_request_withdraw(self->request);
    forget_request(self);
    timer_stop(&self->spill);
    link_remove(&self->watcher.link);
}

static void finish(struct slot_wait *self, struct subchannel *subchannel,
                   struct slot_queue *queue) {
    slot_wait_stop(self);
    self->on_slot(self, subchannel, queue);
}

/* The forward call above replays the attempt, which keeps its arrival time and so its position. */
static void end_for_replay(struct slot_wait *self) {
    struct status status = status_new(RPC_UNAVAILABLE, "the endpoints of %s changed",
                                      self->choice->endpoint->group_label);
    status.replay = REPLAY_UNSENT;
    call_end(self->call, status);
}

static void fail_as_full(struct slot_wait *self, struct slot_queue *queue, const char *suffix) {
    self->stats->met_full_queue = true;
    struct slot_queue_settings settings = slot_queue_settings(queue);
    call_fail(self->call, RPC_RESOURCE_EXHAUSTED,
              "%s: the queue of device %s is full (queue_limit: %zu)%s",
              self->choice->endpoint->group_label, settings.name, settings.queue_limit, suffix);
}

static bool join_queue(struct slot_wait *self, const struct subchannel *subchannel) {
    const struct endpoint_set *set = self->channel->subchannel_list->endpoint_set;
    size_t position = self->is_pinned        ? 0
                      : self->stays_in_shard ? set->entries[subchannel->index].shard_device_index
                                             : set->entries[subchannel->index].device_index;
    return slot_request_join(self->request, position, queue_of(subchannel), self->was_admitted);
}

static void spill(struct slot_wait *self);

static void join_queues(struct slot_wait *self) {
    self->request = slot_request_new(self->call->loop, &self->waiter, count_candidates(self));
    if (!self->request) {
        call_fail_no_memory(self->call);
        return;
    }
    self->queued_since_ns = loop_now(self->call->loop);
    struct slot_queue *full = NULL;
    bool is_queued = false;
    for (size_t rank = 0; rank < count_candidates(self); rank++) {
        const struct subchannel *subchannel = candidate(self, rank);
        if (!subchannel)
            continue;
        if (join_queue(self, subchannel))
            is_queued = true;
        else
            full = queue_of(subchannel);
    }
    if (is_queued) {
        self->was_admitted |= !self->waiter.is_provisional;
        list_append(&self->channel->watchers, &self->watcher.link);
        if (self->spill_ns)
            timer_start_in(&self->spill, self->call->loop, self->spill_ns);
    } else if (full && self->spill_ns) {
        spill(self);
    } else if (full) {
        fail_as_full(self, full, "");
    } else {
        call_end(self->call, subchannel_down_status(self->choice));
    }
}

void slot_wait_start(struct slot_wait *self, bool is_provisional) {
    slot_wait_stop(self);
    self->waiter.is_provisional = is_provisional;
    for (size_t rank = 0; rank < count_candidates(self); rank++) {
        struct subchannel *subchannel = candidate(self, rank);
        if (subchannel && (!queue_of(subchannel) || slot_queue_try_take(queue_of(subchannel)))) {
            finish(self, subchannel, queue_of(subchannel));
            return;
        }
    }
    join_queues(self);
}

/* Picks again, since endpoints may share a device and the balancer chose before the wait. */
static struct subchannel *pick_on_device(const struct slot_wait *self,
                                         const struct slot_queue *queue) {
    struct subchannel *best = NULL;
    for (size_t rank = 0; rank < count_candidates(self); rank++) {
        struct subchannel *subchannel = candidate(self, rank);
        if (!subchannel || queue_of(subchannel) != queue)
            continue;
        if (!best || subchannel->call_count < best->call_count)
            best = subchannel;
        if (best->call_count == 0 ||
            self->channel->subchannel_list->endpoint_set->balance.kind == BALANCE_ROUND_ROBIN)
            break;
    }
    return best;
}

static void on_grant(struct slot_waiter *waiter, struct slot_queue *queue) {
    struct slot_wait *self = CONTAINER_OF(waiter, struct slot_wait, waiter);
    struct subchannel *subchannel = pick_on_device(self, queue);
    forget_request(self);
    if (subchannel) {
        finish(self, subchannel, queue);
        return;
    }
    /* The device's endpoints went down during the wait. The call keeps its position elsewhere. */
    slot_queue_return_slot(queue);
    slot_wait_start(self, waiter->is_provisional);
}

static void on_displaced(struct slot_waiter *waiter, struct slot_queue *queue) {
    struct slot_wait *self = CONTAINER_OF(waiter, struct slot_wait, waiter);
    forget_request(self);
    self->was_admitted = false;
    if (self->spill_ns)
        spill(self);
    else
        fail_as_full(self, queue, SLOT_QUEUE_DISPLACED);
}

/* A frozen backend frees no slot, so a pinned call fails as soon as its endpoint is down. */
static void on_pinned_change(struct connectivity_watcher *watcher, struct subchannel *subchannel) {
    struct slot_wait *self = CONTAINER_OF(watcher, struct slot_wait, watcher);
    if (self->choice->health.is_down)
        call_end(self->call, subchannel_down_status(self->choice));
    else if (!subchannel && self->choice->is_removed)
        end_for_replay(self);
}

static void on_change(struct connectivity_watcher *watcher, struct subchannel *subchannel) {
    struct slot_wait *self = CONTAINER_OF(watcher, struct slot_wait, watcher);
    if (!subchannel) {
        if (self->request || self->choice->is_removed)
            end_for_replay(self);
    } else if (!self->request || subchannel->is_removed || !is_eligible(self, subchannel) ||
               (self->stays_in_shard && subchannel->peers != self->choice->peers)) {
        return;
    } else if (queue_of(subchannel)) { /* Queued calls also join an endpoint that is back. */
        CHECK(join_queue(self, subchannel));
    } else {
        finish(self, subchannel, NULL);
    }
}

/* Lets a hashed call use any endpoint. It keeps its arrival time, and so its position. */
static void spill(struct slot_wait *self) {
    if (self->choice->is_removed) {
        end_for_replay(self);
        return;
    }
    self->spill_ns = 0;
    self->is_pinned = false;
    self->accepts_last_resort = self->choice->health.is_last_resort;
    self->watcher.on_change = on_change;
    slot_wait_start(self, self->waiter.is_provisional);
}

static void on_spill_due(struct timer *timer) {
    spill(CONTAINER_OF(timer, struct slot_wait, spill));
}

void slot_wait_watch(struct slot_wait *self) {
    slot_wait_stop(self);
    if (self->choice->is_removed && !self->is_pinned)
        end_for_replay(self);
    else
        list_append(&self->channel->watchers, &self->watcher.link);
}

void slot_wait_init(struct slot_wait *self, struct call *call,
                    const struct admission_control *admission, const struct attempt *attempt) {
    const struct request *request = attempt->request;
    *self = (struct slot_wait){
        .call = call,
        .channel = attempt->channel,
        .waiter = {.priority = admission->rank,
                   .arrival_ns = request->arrival_ns,
                   .on_grant = on_grant,
                   .on_displaced = on_displaced,
                   .client = queue_client_of(request),
                   .method = text_hash(request->path),
                   .deadline_ns = request->deadline_ns},
        .choice = subchannel_retain(attempt->subchannel),
        .is_pinned = attempt->is_pinned,
        .stays_in_shard = attempt->stays_in_shard,
        .was_admitted = attempt->is_replay,
        .accepts_last_resort = attempt->is_pinned || attempt->subchannel->health.is_last_resort,
        .tried = attempt->tried,
        .stats = request->stats,
        .spill_ns = attempt->spill_ns,
        .spill.on_due = on_spill_due,
        .watcher = {.rank = admission->rank,
                    .on_change = attempt->is_pinned ? on_pinned_change : on_change}};
}

void slot_wait_fini(struct slot_wait *self) {
    subchannel_release(self->choice);
}
