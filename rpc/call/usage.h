/* Tracks how much of the shared resources each client holds, and whether it is making progress.
 *
 * One rule covers all those resources: when one runs short, the client that holds the most of it
 * without making progress is evicted. Nothing is evicted while there is enough, so a single client
 * may use the whole resource.
 *
 * A client is one connection. A call is stalled when the gateway is waiting for its client, to send
 * the rest of a message or to read the reply, and the client has fallen behind a minimum rate. A
 * stream that is quiet between messages is not stalled, nor is one that waits for a backend.
 *
 * Use these structs only on the client's loop. */
#pragma once

#include "rpc/call/framing.h"
#include "rpc/call/request.h"

/* How often code that waits for a resource should look for a stalled holder. */
enum { USAGE_CHECK_MS = 250 };

/* Embedded by a frontend, for its connection. */
struct client_usage {
    struct budget_account *account;
    struct list calls;     /* Of call_usage. */
    int64_t idle_since_ns; /* When the client's last call ended, or else when it connected. */

    /* The rest is private. */
    struct loop *loop;
    uint64_t search; /* The id of the latest victim_search that saw this client. */
    size_t stalled;  /* What that search has counted for the client's stalled calls. */
};

/* The progress of one direction of a call. Private. */
struct pace {
    int64_t progress_ns; /* When the bytes so far were due at the minimum rate. At most now. */
    int64_t earned_ns;   /* `progress_ns` with credit for bursts, so it may be in the future. */
};

/* Embedded by a frontend, for each request. It lasts until the whole reply has been sent. */
struct call_usage {
    struct budget_account *account;
    struct client_usage *client; /* NULL once the connection has gone. */
    struct link link;            /* In its client's `calls`. */
    size_t uncredited;           /* Request bytes received and not yet credited. */
    size_t unread;               /* Reply bytes queued and not yet sent to the client. */
    bool is_evicted;

    /* The rest is private. */
    bool is_grpc, has_whole_request;
    bool must_end; /* The request is one message or has a length, so any pause is a stall. */
    bool has_resumed_reading;
    bool has_begun; /* A whole request message has arrived, or the reply has begun. */
    struct grpc_framing framing;
    struct pace request, reply;
    size_t overhead;
    void (*evict)(struct call_usage *usage, struct status status);
};

/* For the owners of shared resources. */

/* Accepts NULL, for a request that the gateway made. Such a request is never stalled. */
bool usage_is_stalled(const struct call_usage *usage);

/* Returns the time at which the call counts as stalled unless its client catches up, or NEVER. */
int64_t usage_stall_time(const struct call_usage *usage);

/* Marks a call that does no work until its request has ended. Accepts NULL. */
static inline void usage_expect_end(struct call_usage *usage) {
    if (usage)
        usage->must_end = true;
}

/* Marks a body that is framed as gRPC's is, before any of it has arrived. Accepts NULL. */
static inline void usage_expect_messages(struct call_usage *usage) {
    if (usage)
        usage->is_grpc = true;
}

/* Returns an id that any thread may compare, and must not dereference. Accepts NULL. */
static inline uintptr_t usage_client_id(const struct call_usage *usage) {
    return usage ? (uintptr_t)usage->client : 0;
}

/* Returns what all the calls of this call's client hold. Accepts NULL. */
static inline size_t usage_client_bytes(const struct call_usage *usage) {
    return usage && usage->client && usage->client->account ? usage->client->account->held : 0;
}

/* Ends the client's call as RESOURCE_EXHAUSTED, and drops any unread reply. `resource` names what
 * ran short, such as "slots on gpu0". On return the inner calls have been cancelled, but have not
 * yet completed. Do not call it from a call's callback. */
void usage_evict(struct call_usage *usage, const char *resource);

/* Chooses the call to evict from one resource. Zero the struct, add each holder, then evict
 * `victim` unless it is NULL. A thread must finish one search before it begins another. */
struct victim_search {
    struct call_usage *victim; /* A stalled call of the client whose stalled calls hold the most. */

    /* The rest is private. */
    uint64_t id;
    size_t most;
};

/* Accepts a NULL `holder`. */
void victim_search_add(struct victim_search *search, struct call_usage *holder, size_t amount);

/* Ranks calls for eviction when memory is short. Some call must then be evicted at once, stalled or
 * not, so a call's bytes weigh more the longer they have made no progress. */
uint64_t usage_memory_weight(const struct call_usage *usage);

/* Weighs, on the same scale, `bytes` that have made no progress since `progress_ns`. */
uint64_t usage_weigh(const struct client_usage *client, size_t bytes, int64_t progress_ns);

/* For frontends. */

/* Returns false when memory runs out. Call client_usage_fini in either case. */
MUST_USE bool client_usage_init(struct client_usage *client, struct loop *loop);
void client_usage_fini(struct client_usage *client);

/* `evict` must end the call with the given status, or abort its reply. Returns false when memory or
 * the budget runs out. Call usage_fini in either case. */
MUST_USE bool usage_init(struct call_usage *usage, struct client_usage *client,
                         void (*evict)(struct call_usage *usage, struct status status));
/* Accepts a zeroed struct, and leaves `usage` zeroed. */
void usage_fini(struct call_usage *usage);

/* Charges memory that is not in a buffer, until usage_fini. */
void usage_add_overhead(struct call_usage *usage, size_t bytes);

/* Call it before any of the request's body. */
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

/* Some HTTP servers send a head before they read the body, so an HTTP reply begins with data. */
static inline void usage_note_reply_start(struct call_usage *usage, bool has_data) {
    usage->has_begun |= usage->is_grpc || has_data;
}

void usage_note_reply_data(struct call_usage *usage, size_t length);
void usage_note_reply_sent(struct call_usage *usage, size_t length);
