/* A call made of many calls. It starts them, applies a policy to their outcomes, cancels those that
 * no longer matter, and ends with one status.
 *
 * What the calls are, and what becomes of their replies, is up to the embedder, which also supplies
 * the container's call_ops. Their `stop` must call container_stop, and `free` container_fini. */
#pragma once

#include "rpc/call/request.h"
#include "rpc/fanout/member.h"

enum policy { POLICY_ALL, POLICY_PARTIAL, POLICY_FIRST, POLICY_QUORUM, POLICY_TRY };

struct container_rules {
    enum policy policy;
    size_t quorum; /* Zero means a majority. */
    bool wait_for_all;
};

struct container_ops {
    /* Creates a member's call, with `member->caller`, and does not start it. NULL is a failure of
     * the whole container, which this must not end in any other way. */
    struct call *(*open)(struct member *member);
    /* Just after a member's call has started: sends it its request. */
    void (*feed)(struct member *member);
    void (*on_head)(struct member *member, const struct headers *head);
    void (*on_data)(struct member *member, struct slice data);
    /* A member that was not dismissed has completed. May replace its status, before that counts. */
    void (*on_result)(struct member *member);
    /* Every member has completed. Delivers the reply, if any, and may amend `status`. Not called if
     * the container was ended from outside. */
    void (*on_verdict)(struct container *container, struct status *status);
    /* Optional, just before a successful verdict. False puts that off until container_resume. */
    bool (*is_ready)(struct container *container);
};

struct container {
    struct call call;
    const struct container_ops *ops;
    struct container_rules rules;
    struct member *members;
    size_t member_count;
    struct list successes, failures; /* Of members, in the order in which they completed. */
    size_t outstanding;
    size_t started_count;
    bool is_decided;

    /* The rest is private. */
    struct task starting;
    struct timer cutoff; /* Runs until it is too late to wait for all. */
    struct timer grace;  /* Runs while live endpoints may yet outrank one that is dead. */
    int64_t cutoff_ns;   /* Zero until container_answer_in_time. */
    bool is_past_cutoff;
};

void container_init(struct container *container, const struct call_ops *call_ops,
                    const struct container_ops *ops, struct container_rules rules,
                    struct loop *loop, struct caller *caller);

/* Creates all the calls, then starts them (rule L1). Once, after the container has started. A
 * great many are started over several turns, in the order of their indexes. */
void container_launch(struct container *container, size_t member_count);

/* From the task queue, after is_ready has said no. It asks again. */
void container_resume(struct container *container);

/* The deadline for the members of a request's container. Under a policy that makes do with what it
 * has, that is a little early, so that the answer is in time. */
int64_t container_members_deadline(enum policy policy, const struct request *request);

/* With `wait_for_all`, stops waiting for calls that cannot change the outcome a little before the
 * request's deadline, so that the answer is in time. They fail as DEADLINE_EXCEEDED. Without it, a
 * failure that a dead endpoint has decided waits a moment for the answers of the live ones. */
void container_answer_in_time(struct container *container, const struct request *request);

void container_stop(struct call *call);
void container_fini(struct container *container);
