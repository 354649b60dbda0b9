#include "rpc/forward/hedge.h"

#include "rpc/base/memory.h"
#include "rpc/fanout/container.h"
#include "rpc/upstream/balancer.h"

enum { FIRST_LEG, SECOND_LEG, LEG_COUNT };

/* A member of the container. It stands for an attempt, which the second leg makes late or never. */
struct leg {
    struct call call;
    struct hedge *hedge;
    struct caller caller;
    struct call *attempt; /* NULL before it is made, and once it has completed. */
    size_t credited;
};

struct hedge {
    struct container container;
    struct retry_state *retries;
    const struct request *request; /* The first leg's. */
    struct request copy;           /* The second's. */
    struct replay_buffer replay;
    size_t earlier_visits;
    struct timer delay;
    struct leg legs[LEG_COUNT];
    struct leg *winner;    /* Or NULL. */
    struct status outcome; /* The winner's, just as it came, which a member's status is not. */
};

static struct hedge *hedge_of(struct container *container) {
    return CONTAINER_OF(container, struct hedge, container);
}

static struct hedge *hedge_of_call(struct call *call) {
    return CONTAINER_OF(call, struct hedge, container.call);
}

static struct leg *leg_of(struct call *call) {
    return CONTAINER_OF(call, struct leg, call);
}

static struct leg *leg_of_caller(struct caller *caller) {
    return CONTAINER_OF(caller, struct leg, caller);
}

static struct leg *rival_of(struct leg *leg) {
    return &leg->hedge->legs[leg == &leg->hedge->legs[FIRST_LEG] ? SECOND_LEG : FIRST_LEG];
}

static bool is_running(const struct leg *leg) {
    return leg->attempt && !call_has_ended(&leg->call);
}

static void commit(struct leg *winner) {
    struct hedge *self = winner->hedge;
    self->winner = winner;
    self->retries->tried.is_strict = false;
    timer_stop(&self->delay);
    replay_give_up(&self->replay);
    call_cancel(&rival_of(winner)->call);
}

/* From an attempt to its leg. A failure that the rival may yet mend is no answer. */

static void on_attempt_head(struct caller *caller, const struct headers *head) {
    struct leg *leg = leg_of_caller(caller);
    bool yields =
        is_running(rival_of(leg)) && retry_policy_covers_head(leg->hedge->retries->policy, head);
    commit(yields ? rival_of(leg) : leg);
    call_deliver_head(&leg->call, head);
}

static void on_attempt_data(struct caller *caller, struct slice data) {
    call_deliver_data(&leg_of_caller(caller)->call, data);
}

static void on_attempt_credit(struct caller *caller, size_t length) {
    struct leg *leg = leg_of_caller(caller);
    call_deliver_credit(&leg->hedge->container.call,
                        replay_credit(&leg->hedge->replay, &leg->credited, length));
}

static void on_attempt_done(struct caller *caller, struct status *status) {
    struct leg *leg = leg_of_caller(caller);
    struct hedge *self = leg->hedge;
    leg->attempt = NULL;
    if (call_has_ended(&leg->call))
        return;
    bool is_our_failure = status->code != RPC_OK && !status->is_relayed;
    if (is_running(rival_of(leg)) &&
        (is_our_failure || retry_policy_covers_status(self->retries->policy, status))) {
        commit(rival_of(leg));
        return;
    }
    commit(leg);
    self->outcome = status_take(status);
    call_end(&leg->call, (struct status){0});
}

/* Legs. */

static void launch(struct leg *leg, const struct request *request) {
    leg->attempt = forward_new(&leg->hedge->retries->target, request, &leg->caller);
    if (leg->attempt)
        call_start_inner(&leg->call, leg->attempt, &leg->hedge->replay.bytes);
}

static void start_delay(struct hedge *self) {
    struct loop *loop = self->container.call.loop;
    timer_start_in(&self->delay, loop, self->retries->policy->hedge_ns);
}

static void on_delay_over(struct timer *timer) {
    struct hedge *self = CONTAINER_OF(timer, struct hedge, delay);
    struct retry_state *retries = self->retries;
    /* The first still waits in the gateway, where a second would only lengthen the queue. */
    if (retries->tried.visits == self->earlier_visits) {
        start_delay(self);
        return;
    }
    bool is_worth_it =
        !call_has_ended(self->legs[FIRST_LEG].attempt) &&
        balancer_pick_other(retries->target.channel, self->request, &retries->tried) &&
        retry_state_take_budget(retries);
    const struct request *request =
        is_worth_it ? retry_state_next_request(retries, &self->copy) : NULL;
    retries->tried.is_strict = true;
    retries->request->stats->hedges += request != NULL;
    if (request)
        launch(&self->legs[SECOND_LEG], request);
    if (!self->legs[SECOND_LEG].attempt)
        commit(&self->legs[FIRST_LEG]);
}

static void leg_stop(struct call *call) {
    call_cancel(leg_of(call)->attempt);
}

/* It is part of the hedge, which completes after it. */
static void leg_free(struct call *call) {}

static void leg_half_close(struct call *call) {
    if (leg_of(call)->attempt)
        call_half_close(leg_of(call)->attempt);
}

/* The container. */

static struct call *open_leg(struct member *member) {
    static const struct call_ops ops = {
        .half_close = leg_half_close, .stop = leg_stop, .free = leg_free};
    static const struct caller_ops caller_ops = {on_attempt_head, on_attempt_data,
                                                 on_attempt_credit, on_attempt_done};
    struct hedge *self = hedge_of(member->container);
    struct leg *leg = &self->legs[member->index];
    *leg = (struct leg){.hedge = self, .caller.ops = &caller_ops};
    call_init(&leg->call, &ops, member->container->call.loop, &member->caller);
    return &leg->call;
}

static void feed_leg(struct member *member) {
    struct hedge *self = hedge_of(member->container);
    if (member->index == SECOND_LEG) {
        start_delay(self);
        return;
    }
    launch(&self->legs[FIRST_LEG], self->request);
    if (!self->legs[FIRST_LEG].attempt)
        call_fail_to_hold(&self->container.call);
}

static void on_leg_head(struct member *member, const struct headers *head) {
    call_deliver_head(&member->container->call, head);
}

static void on_leg_data(struct member *member, struct slice data) {
    call_deliver_data(&member->container->call, data);
}

static void on_leg_result(struct member *member) {}

static void on_verdict(struct container *container, struct status *status) {
    status_fini(status);
    *status = status_take(&hedge_of(container)->outcome);
}

/* From our caller to the attempts. */

static void hedge_start(struct call *call) {
    struct hedge *self = hedge_of_call(call);
    self->earlier_visits = self->retries->tried.visits;
    container_launch(&self->container, LEG_COUNT);
}

/* Credit follows the faster attempt, so a long request would pile up behind the slower. */
static void hedge_send(struct call *call, struct slice data) {
    struct hedge *self = hedge_of_call(call);
    struct leg *first = &self->legs[FIRST_LEG], *second = &self->legs[SECOND_LEG];
    retry_keep_body(&self->replay, &data);
    if (self->replay.is_given_up && !self->winner)
        commit(second->credited > first->credited ? second : first);
    for (size_t i = 0; i < LEG_COUNT; i++)
        if (self->legs[i].attempt)
            call_send(self->legs[i].attempt, data);
}

static void hedge_half_close(struct call *call) {
    for (size_t i = 0; i < LEG_COUNT; i++)
        call_half_close(&hedge_of_call(call)->legs[i].call);
}

static void hedge_credit(struct call *call, size_t length) {
    struct call *attempt = hedge_of_call(call)->winner->attempt;
    if (attempt)
        call_credit(attempt, length);
}

static struct leg *leader(struct hedge *self) {
    return self->winner ? self->winner : &self->legs[FIRST_LEG];
}

static void hedge_describe(struct call *call, struct string *out) {
    struct call *attempt = leader(hedge_of_call(call))->attempt;
    if (attempt)
        call_describe(attempt, out);
}

static void hedge_stop(struct call *call) {
    struct hedge *self = hedge_of_call(call);
    timer_stop(&self->delay);
    self->retries->tried.is_strict = false;
    container_stop(call);
    if (leader(self)->attempt)
        call->status.endpoint = leader(self)->attempt->status.endpoint;
}

static void hedge_free(struct call *call) {
    struct hedge *self = hedge_of_call(call);
    replay_give_up(&self->replay);
    request_fini(&self->copy);
    status_fini(&self->outcome);
    container_fini(&self->container);
    memory_free(self);
}

struct call *hedge_new(struct retry_state *retries, const struct request *request,
                       struct caller *caller) {
    static const struct call_ops call_ops = {.start = hedge_start,
                                             .send = hedge_send,
                                             .half_close = hedge_half_close,
                                             .credit = hedge_credit,
                                             .describe = hedge_describe,
                                             .stop = hedge_stop,
                                             .free = hedge_free};
    static const struct container_ops ops = {.open = open_leg,
                                             .feed = feed_leg,
                                             .on_head = on_leg_head,
                                             .on_data = on_leg_data,
                                             .on_result = on_leg_result,
                                             .on_verdict = on_verdict};
    struct hedge *self = memory_allocate(sizeof *self);
    if (!self)
        return NULL;
    *self = (struct hedge){.retries = retries,
                           .request = request,
                           .replay.bytes.account = request->account,
                           .delay.on_due = on_delay_over};
    container_init(&self->container, &call_ops, &ops,
                   (struct container_rules){.policy = POLICY_FIRST}, retries->target.channel->loop,
                   caller);
    return &self->container.call;
}
