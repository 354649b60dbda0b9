#include "gateway/server/memory_limit.h"

enum {
    /* A client that has read nothing for this long will not read a reset either. */
    UNREAD_SOCKET_MS = 2000,
    /* The pause after a round that freed nothing, while earlier evictions take effect. */
    PAUSE_MS = 10,
};

static struct call_usage *call_of(struct link *link) {
    return CONTAINER_OF(link, struct call_usage, link);
}

static size_t held_by(const struct call_usage *call) {
    return call->account ? call->account->held : 0;
}

static uint64_t score_client(struct connection *connection) {
    if (!connection->frontend)
        return 0;
    const struct client_usage *client = &connection->frontend->usage;
    const struct socket *socket = &connection->socket;
    uint64_t weight = 0;
    size_t outside_calls = client->account->held;
    LIST_EACH (link, &client->calls) {
        weight += usage_memory_weight(call_of(link));
        outside_calls -= held_by(call_of(link));
    }
    return weight + usage_weigh(client, outside_calls,
                                socket_has_output(socket) ? socket->transmitted_ns : NEVER);
}

/* True if the client has stopped reading. Evicted calls keep memory until the client is told. */
static bool is_unread(const struct connection *connection) {
    const struct socket *socket = &connection->socket;
    const struct client_usage *client = &connection->frontend->usage;
    size_t evicted_bytes = 0;
    LIST_EACH (link, &client->calls)
        evicted_bytes += call_of(link)->is_evicted ? held_by(call_of(link)) : 0;
    return (socket_is_full(socket) && evicted_bytes > SOCKET_OUTPUT_SIZE) ||
           (socket_has_output(socket) &&
            loop_recent(socket->loop) - socket->transmitted_ns > UNREAD_SOCKET_MS * MILLISECOND);
}

/* Evicts the calls that have at least half the top memory weight, newest first. Bytes that ended
 * calls still hold, as on a worker thread, will soon be freed, so they count towards `amount`. */
static size_t evict_calls(struct connection *connection, size_t amount) {
    struct client_usage *client = &connection->frontend->usage;
    size_t being_freed = client->account->held;
    if (is_unread(connection)) {
        connection_abandon(connection);
        return being_freed;
    }
    uint64_t heaviest = 0;
    LIST_EACH (link, &client->calls) {
        uint64_t weight = call_of(link)->is_evicted ? 0 : usage_memory_weight(call_of(link));
        heaviest = weight > heaviest ? weight : heaviest;
        being_freed -= call_of(link)->is_evicted ? 0 : held_by(call_of(link));
    }
    size_t freed = 0;
    for (struct link *link = client->calls.last; link && being_freed + freed < amount;
         link = link->previous) {
        struct call_usage *call = call_of(link);
        if (call->is_evicted || usage_memory_weight(call) < heaviest / 2)
            continue;
        freed += held_by(call);
        usage_evict(call, "memory (limits.buffered_bytes)");
    }
    return freed;
}

static size_t needed(struct overload *overload) {
    return budget_excess();
}

static void on_overload(void *argument) {
    struct memory_limit *limit = argument;
    if (clock_now() >= atomic_load(&limit->next_round_ns))
        overload_trigger(&limit->overload);
}

static void on_round_over(struct overload *overload, uint64_t top_score, size_t freed) {
    struct memory_limit *limit = CONTAINER_OF(overload, struct memory_limit, overload);
    if (!budget_excess())
        return;
    if (freed)
        overload_trigger(&limit->overload);
    else
        atomic_store(&limit->next_round_ns, clock_now() + PAUSE_MS * MILLISECOND);
}

bool memory_limit_init(struct memory_limit *limit, size_t reactor_count) {
    *limit = (struct memory_limit){
        .overload = {score_client, evict_calls, needed, .on_round_over = on_round_over}};
    if (!overload_init(&limit->overload, reactor_count))
        return false;
    budget_on_overload(on_overload, limit);
    return true;
}

void memory_limit_fini(struct memory_limit *limit) {
    budget_on_overload(NULL, NULL);
    overload_fini(&limit->overload);
}
