#include "rpc/call/usage.h"

enum {
    /* A client that is slower than this falls behind. */
    MINIMUM_BYTES_PER_SECOND = 4 << 10,
    /* A large first message must also arrive at a rate that finishes it within this time. */
    FIRST_MESSAGE_SECONDS = 60,
    /* How far a client may fall behind. Readers get longer, as the kernel sends in bursts. */
    REQUEST_GRACE_MS = 1000,
    REPLY_GRACE_MS = 2000,
    /* Steady clients move bytes in bursts, as large as their buffers. So bytes also earn time in
     * advance, at this rate. A client that never reads fills its buffers once, and so the first
     * burst of a reply earns less than later ones. */
    BURST_BYTES_PER_SECOND = 32 << 10,
    REQUEST_ADVANCE_MS = 3000,
    FIRST_REPLY_ADVANCE_MS = 6000,
    REPLY_ADVANCE_MS = 30000,
    PAUSE_MS = 500,
    /* When this much of a request is uncredited, the gateway is the one delaying the client. */
    BACKPRESSURE_SIZE = 256 << 10,
    /* The memory of a proxied call's streams and state, without its headers and buffers. */
    CALL_OVERHEAD = 2560,
    /* A byte's eviction weight grows by one for each step of time without progress. */
    WEIGHT_STEP_MS = 16,
    HEAVIEST_WEIGHT = 64,
    STALLED_WEIGHT = 4096,
    /* A quiet stream that holds more than this is weighed as making no progress. */
    QUIET_STREAM_SIZE = 64 << 10,
};

static int64_t now(const struct call_usage *usage) {
    return usage->client ? loop_recent(usage->client->loop) : 0;
}

/* Progress. */

/* Each byte advances the progress by the time that it would have taken at the minimum rate. */
static inline void advance(struct pace *pace, size_t length, int64_t byte_ns, int64_t now_ns,
                           int64_t max_advance_ms) {
    int64_t earned_ns = (int64_t)length * time_min(byte_ns, SECOND / BURST_BYTES_PER_SECOND);
    pace->earned_ns = time_min(time_max(pace->earned_ns, pace->progress_ns) + earned_ns,
                               now_ns + max_advance_ms * MILLISECOND);
    pace->progress_ns = time_min(pace->progress_ns + (int64_t)length * byte_ns, now_ns);
}

static int64_t stall_time(const struct pace *pace, int64_t grace_ms) {
    return time_max(pace->progress_ns, pace->earned_ns) + grace_ms * MILLISECOND;
}

static bool may_send(const struct call_usage *usage) {
    return !usage->has_whole_request && usage->uncredited < BACKPRESSURE_SIZE;
}

/* Only gRPC shows where messages end. Any other body is one message, unless it has no length and
 * the reply has begun, as in a stream that goes both ways. */
static bool is_between_messages(const struct call_usage *usage) {
    return usage->has_begun && !usage->must_end && !grpc_framing_is_in_message(&usage->framing);
}

static int64_t request_byte_ns(const struct call_usage *usage) {
    size_t rate = usage->has_begun || usage->framing.prefix_length < GRPC_PREFIX_SIZE
                      ? 0
                      : usage->framing.remaining / FIRST_MESSAGE_SECONDS;
    return rate > MINIMUM_BYTES_PER_SECOND ? SECOND / (int64_t)rate
                                           : SECOND / MINIMUM_BYTES_PER_SECOND;
}

void usage_note_request_data(struct call_usage *usage, struct slice data) {
    usage->uncredited += data.length;
    if (is_between_messages(usage))
        usage->request.progress_ns = now(usage);
    if (usage->is_grpc && grpc_framing_scan(&usage->framing, data)) {
        usage->has_begun = true;
        usage->request = (struct pace){.progress_ns = now(usage)};
    } else {
        advance(&usage->request, data.length, request_byte_ns(usage), now(usage),
                REQUEST_ADVANCE_MS);
    }
}

void usage_note_request_credit(struct call_usage *usage, size_t length) {
    if (usage->uncredited >= BACKPRESSURE_SIZE)
        usage->request.progress_ns = now(usage);
    usage->uncredited -= length;
}

void usage_note_reply_data(struct call_usage *usage, size_t length) {
    if (usage->unread == 0)
        usage->reply.progress_ns = now(usage);
    usage->unread += length;
}

void usage_note_reply_sent(struct call_usage *usage, size_t length) {
    int64_t now_ns = now(usage);
    usage->unread -= size_min(length, usage->unread);
    usage->has_resumed_reading |=
        length && now_ns - usage->reply.progress_ns >= PAUSE_MS * MILLISECOND;
    advance(&usage->reply, length, SECOND / MINIMUM_BYTES_PER_SECOND, now_ns,
            usage->has_resumed_reading ? REPLY_ADVANCE_MS : FIRST_REPLY_ADVANCE_MS);
}

int64_t usage_stall_time(const struct call_usage *usage) {
    int64_t stall_ns = NEVER;
    if (may_send(usage) && !is_between_messages(usage))
        stall_ns = stall_time(&usage->request, REQUEST_GRACE_MS);
    if (usage->unread)
        stall_ns = time_min(stall_ns, stall_time(&usage->reply, REPLY_GRACE_MS));
    return stall_ns;
}

bool usage_is_stalled(const struct call_usage *usage) {
    return usage && usage->client && usage_stall_time(usage) <= now(usage);
}

/* Eviction. */

uint64_t usage_weigh(const struct client_usage *client, size_t bytes, int64_t progress_ns) {
    int64_t now_ns = loop_recent(client->loop);
    int64_t steps = (now_ns - time_min(progress_ns, now_ns)) / (WEIGHT_STEP_MS * MILLISECOND);
    return bytes * size_min(1 + (size_t)steps, HEAVIEST_WEIGHT);
}

uint64_t usage_memory_weight(const struct call_usage *usage) {
    size_t held = usage->account ? usage->account->held : 0;
    if (usage_is_stalled(usage))
        return (uint64_t)held * STALLED_WEIGHT;
    int64_t progress_ns = usage->unread ? usage->reply.progress_ns : NEVER;
    bool is_quiet = !usage->unread && held > QUIET_STREAM_SIZE &&
                    usage->reply.progress_ns < usage->request.progress_ns;
    if (may_send(usage) && (!is_between_messages(usage) || is_quiet))
        progress_ns = time_min(progress_ns, usage->request.progress_ns);
    return usage_weigh(usage->client, held, progress_ns);
}

void victim_search_add(struct victim_search *search, struct call_usage *holder, size_t amount) {
    static _Thread_local uint64_t searches;
    if (!usage_is_stalled(holder) || holder->is_evicted)
        return;
    if (!search->id)
        search->id = ++searches;
    struct client_usage *client = holder->client;
    client->stalled = amount + (client->search == search->id ? client->stalled : 0);
    client->search = search->id;
    if (search->victim && client->stalled == search->most &&
        usage_stall_time(holder) >= usage_stall_time(search->victim))
        return;
    if (client->stalled >= search->most) {
        search->most = client->stalled;
        search->victim = holder;
    }
}

void usage_evict(struct call_usage *usage, const char *resource) {
    const char *reason = usage->unread                      ? "was not reading the reply"
                         : usage_stall_time(usage) != NEVER ? "had not finished sending its request"
                                                            : "held the most";
    usage->is_evicted = true;
    usage->evict(usage,
                 status_new(RPC_RESOURCE_EXHAUSTED,
                            "the gateway ran short of %s, and this client %s", resource, reason));
}

/* Starting and ending. */

bool client_usage_init(struct client_usage *client, struct loop *loop) {
    *client = (struct client_usage){
        .account = budget_account_open(NULL), .idle_since_ns = loop_recent(loop), .loop = loop};
    return client->account != NULL;
}

void client_usage_fini(struct client_usage *client) {
    for (struct link *link; (link = list_shift(&client->calls));)
        CONTAINER_OF(link, struct call_usage, link)->client = NULL;
    budget_account_close(client->account);
}

bool usage_init(struct call_usage *usage, struct client_usage *client,
                void (*evict)(struct call_usage *usage, struct status status)) {
    *usage = (struct call_usage){.account = budget_account_open(client->account),
                                 .client = client,
                                 .evict = evict,
                                 .request.progress_ns = loop_recent(client->loop)};
    list_append(&client->calls, &usage->link);
    if (!usage->account)
        return false;
    /* Even a refused call is charged, because it holds the memory until its reply is sent. */
    bool has_room = budget_take(usage->account, CALL_OVERHEAD);
    if (!has_room)
        budget_charge(usage->account, CALL_OVERHEAD);
    usage->overhead = CALL_OVERHEAD;
    return has_room;
}

void usage_add_overhead(struct call_usage *usage, size_t bytes) {
    budget_charge(usage->account, bytes);
    usage->overhead += bytes;
}

void usage_fini(struct call_usage *usage) {
    link_remove(&usage->link);
    if (usage->client && !usage->client->calls.first)
        usage->client->idle_since_ns = now(usage);
    budget_give(usage->account, usage->overhead);
    budget_account_close(usage->account);
    *usage = (struct call_usage){0};
}
