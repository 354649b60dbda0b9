/* Turns the replies of a container's members into the container's own reply. */
#pragma once

#include "rpc/fanout/async_merge.h"
#include "rpc/fanout/container.h"
#include "rpc/grpc/message.h"

enum merge_kind { MERGE_ONE, MERGE_CONCAT, MERGE_STREAM };

/* Embedded beside its container, whose callbacks it implements. */
struct merge {
    struct container *container;
    enum merge_kind kind;
    const struct merge_plan *fields; /* The owner may set this, for MERGE_CONCAT. */
    size_t message_size;
    /* The owner sets this if every successful reply is sent whole in one message. It then says what
     * is too large, as soon as the replies add up to more than `message_size`. */
    struct status (*refuse_total)(size_t message_size);
    size_t total; /* Of the replies that count towards that so far. */
    struct budget_account *account;
    struct reply *replies; /* One for each member. */
    size_t reply_count;
    struct async_merge *async; /* Once large replies have been sent off. */

    /* For MERGE_STREAM. */
    bool has_head;
    size_t uncredited;           /* Delivered, and not yet moved on by the caller. */
    struct list awaiting_credit; /* The replies whose credit is withheld meanwhile. */
};

/* It charges `account` for the members' calls too. False when memory or the budget runs out. */
MUST_USE bool merge_init(struct merge *merge, struct container *container, enum merge_kind kind,
                         size_t member_count, size_t message_size, struct budget_account *account);
void merge_fini(struct merge *merge);

/* `request` is the member's. This may replace `member->call`, to pace a compressed reply. */
void merge_on_head(struct merge *merge, struct member *member, const struct headers *head,
                   const struct request *request);
/* `label` opens the message if the member's reply turns out to be faulty. */
void merge_on_data(struct merge *merge, struct member *member, struct slice data,
                   const char *label);
void merge_on_result(struct merge *merge, struct member *member, const char *label);

/* A successful member's one message, for an owner that will not call merge_finish. */
struct buffer *merge_message(struct merge *merge, const struct member *member);

/* The container's caller has moved that many reply bytes on. */
void merge_credit(struct merge *merge, size_t length);

/* For container_ops.is_ready: sends a merge of large replies' fields to another thread. `schema`
 * has the types of `fields`. */
bool merge_is_ready(struct merge *merge, struct offload *offload, struct schema *schema);

/* For `refuse_total`. */
struct status merge_too_large(size_t message_size);

/* For a success: delivers the reply, and puts one member's metadata in `status`; or fails it. */
void merge_finish(struct merge *merge, struct status *status);
