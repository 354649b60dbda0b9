/* What each client holds of the resources that clients share, and whether it is making progress.
 *
 * One rule covers all those resources: when one runs short, the client that holds the most of it
 * without making progress gives way, and the others carry on. Nothing is evicted while there is
 * enough, so a client that is alone may use all there is.
 *
 * A client is one connection. A call is stalled when the gateway is waiting for its client, to send
 * the rest of a message or to read the reply, and the client has fallen behind a minimum rate. A
 * stream that is quiet between messages is not stalled, nor is one that waits for a backend.
 *
 * All of this belongs to the client's loop. */
#pragma once

#include "rpc/call/framing.h"
#include "rpc/call/request.h"

/* How often whoever waits for a resource should look for a stalled holder. */
enum { USAGE_CHECK_MS = 250 };

/* Embedded by a front end, for its connection. */
struct client_usage {
    struct budget_account *account;
    struct list calls;     /* Of call_usage. */
    int64_t idle_since_ns; /* When its last call ended, or it connected. */

    /* The rest is private. */
    struct loop *loop;
    uint64_t search; /* The latest victim_search to have met it. */
    size_t stalled;  /* What that search has counted for it. */
};

/* How one direction of a call is keeping up. Private. */
struct pace {
    int64_t
        progress_ns; /* When the bytes so far were due at the minimum rate; never later than now. */
    int64_t earned_ns; /* Until when a burst excuses the client. It may be later than now. */
};

/* Embedded by a front end, for each request. It lasts until the whole reply has been sent. */
struct call_usage {
    struct budget_account *account;
    struct client_usage *client; /* NULL once the connection has gone. */
    struct link link;            /* In its client's `calls`. */
    size_t uncredited;           /* Request bytes that have come, and have not moved on. */
    size_t unread;               /* Reply bytes that wait for the client. */
    bool is_evicted;

    /* The rest is private. */
    bool is_grpc, has_whole_request;
    bool must_end; /* The request is one message, or has a length, so a pause in it is a stall. */
    bool has_resumed_reading;
    bool has_begun; /* A message has come, or the reply has begun. */
    struct grpc_framing framing;
    struct pace request, reply;
    size_t overhead;
    void (*evict)(struct call_usage *usage, struct status status);
};

/* For the owners of shared resources. */

/* Accepts NULL, which stands for a request of the gateway's own and is never stalled. */
bool usage_is_stalled(const struct call_usage *usage);

/* The time from which the call counts as stalled, unless its client catches up; or NEVER. */
int64_t usage_stall_time(const struct call_usage *usage);

/* For a call that does nothing until its request has ended. Accepts NULL. */
static inline void usage_expect_end(struct call_usage *usage) {
    if (usage)
        usage->must_end = true;
}

/* Tells clients apart, also on other threads. It is only for comparing. Accepts NULL. */
static inline uintptr_t usage_client_id(const struct call_usage *usage) {
    return usage ? (uintptr_t)usage->client : 0;
}

/* Ends the client's whole call as RESOURCE_EXHAUSTED, and drops the reply that it has not read.
 * `resource` is what ran short, as in "slots on gpu0". It is a cancel to the calls below, so they
 * have stopped, but not completed, by the time that it returns. Not from a call's callback. */
void usage_evict(struct call_usage *usage, const char *resource);

/* Applies the rule to one resource. Zero it, add each holder, and evict `victim` unless it is NULL.
 * One search must end before another begins. */
struct victim_search {
    struct call_usage *victim; /* A stalled call of the client whose stalled calls hold the most. */

    /* The rest is private. */
    uint64_t id;
    size_t most;
};

/* Accepts a NULL `holder`. */
void victim_search_add(struct victim_search *search, struct call_usage *holder, size_t amount);

/* How strong the case is for evicting the call when memory is short. Someone must then give way at
 * once, so this is a scale: its bytes count for more the longer they have made no progress. */
uint64_t usage_memory_weight(const struct call_usage *usage);

/* The same scale, for bytes that have made no progress since that time. */
uint64_t usage_weigh(const struct client_usage *client, size_t bytes, int64_t progress_ns);

/* For front ends. */

/* False when memory runs out. It must be finished in either case. */
MUST_USE bool client_usage_init(struct client_usage *client, struct loop *loop);
void client_usage_fini(struct client_usage *client);

/* `evict` must end the call with that status, or break its reply off. False when memory or the
 * budget runs out. It must be finished in either case. */
MUST_USE bool usage_init(struct call_usage *usage, struct client_usage *client,
                         void (*evict)(struct call_usage *usage, struct status status));
/* Accepts a zeroed one, and leaves it so. */
void usage_fini(struct call_usage *usage);

/* Counts bytes that are in no buffer, until the end. */
void usage_add_overhead(struct call_usage *usage, size_t bytes);

/* Before any of the request's body. */
static inline void usage_note_request_head(struct call_usage *usage,
                                           const struct request *request) {
    usage->is_grpc = request->is_grpc;
    usage->must_end =
        !request->is_grpc && headers_find(&request->headers, TEXT("content-length")).data;
}

void usage_note_request_data(struct call_usage *usage, struct slice data);
void usage_note_request_credit(struct call_usage *usage, size_t length);

static inline void usage_note_request_end(struct call_usage *usage) {
    usage->has_whole_request = true;
}

/* Some HTTP servers send a head before they read the body, so for them it takes data too. */
static inline void usage_note_reply_start(struct call_usage *usage, bool has_data) {
    usage->has_begun |= usage->is_grpc || has_data;
}

void usage_note_reply_data(struct call_usage *usage, size_t length);
void usage_note_reply_sent(struct call_usage *usage, size_t length);
