/* Turns the replies of a container's members into the container's own reply. */
#pragma once

#include "rpc/fanout/async_merge.h"
#include "rpc/fanout/container.h"
#include "rpc/grpc/message.h"

enum merge_kind { MERGE_ONE, MERGE_CONCAT, MERGE_STREAM };

/* The owner embeds this beside its container, whose callbacks must call merge_on_*. */
struct merge {
    struct container *container;
    enum merge_kind kind;
    const struct merge_plan *fields; /* The owner may set this, for MERGE_CONCAT. */
    size_t message_size;
    /* Set by an owner that sends every successful reply whole in one message. It returns the error
     * that ends the call as soon as the replies total more than `message_size`. */
    struct status (*on_too_large)(size_t message_size);
    size_t total; /* The reply bytes counted towards that limit so far. */
    struct budget_account *account;
    struct reply *replies; /* One for each member. */
    size_t reply_count;
    struct async_merge *async; /* Set once large replies have gone to a worker thread. */

    /* For MERGE_STREAM. */
    bool has_head;
    size_t uncredited;           /* Bytes delivered to the caller and not yet credited. */
    struct list awaiting_credit; /* Replies whose credit is withheld until the caller catches up. */
};

/* Also charges `account` for the members' calls. Returns false if memory or the budget runs out. */
MUST_USE bool merge_init(struct merge *merge, struct container *container, enum merge_kind kind,
                         size_t member_count, size_t message_size, struct budget_account *account);
void merge_fini(struct merge *merge);

/* `request` is the member's. This may replace `member->call`, to pace a compressed reply. */
void merge_on_head(struct merge *merge, struct member *member, const struct headers *head,
                   const struct request *request);
/* `label` is the prefix of the error message if the member's reply is malformed. */
void merge_on_data(struct merge *merge, struct member *member, struct slice data,
                   const char *label);
void merge_on_result(struct merge *merge, struct member *member, const char *label);

/* Returns a successful member's message, for an owner that does not call merge_finish. */
struct buffer *merge_message(struct merge *merge, const struct member *member);

/* Records that the container's caller has credited that many reply bytes. */
void merge_credit(struct merge *merge, size_t length);

/* Implements container_ops.is_ready. Returns false if it has sent a large field merge to a worker
 * thread. `schema` owns the types of `fields`. */
bool merge_is_ready(struct merge *merge, struct offload *offload, struct schema *schema);

/* The default error for `on_too_large`. */
struct status merge_too_large(size_t message_size);

/* On success, delivers the merged reply and adds one member's metadata to `status`. If the merge
 * fails, `status` becomes the error. */
void merge_finish(struct merge *merge, struct status *status);
