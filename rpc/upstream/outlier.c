#include "rpc/upstream/outlier.h"

#include "rpc/call/usage.h"
#include "rpc/upstream/balancer.h"

enum {
    HISTORY_SIZE = 32,
    SUSPECTS_PER_SUCCESS = 4,
    SUSPICIOUS_RUN = 3,
    LONGEST_RUN = 1000, /* A longer one is no likelier to be by chance. */
};

/* A run that is less likely than this, at the peer's rate of failure, is not by chance. */
static const double LEAST_CHANCE = 1e-9;

struct call_identity call_identity_of(const struct upstream *upstream,
                                      const struct request *request) {
    struct text key = balancer_hash_key(upstream, request);
    return (struct call_identity){key.data ? text_hash(key) : usage_client_id(request->usage),
                                  text_hash(request->path)};
}

static struct outlier *outlier_of(struct link *link) {
    return CONTAINER_OF(link, struct outlier, link);
}

static void record(struct outlier *outlier, bool is_failure) {
    outlier->history = outlier->history << 1 | is_failure;
    outlier->samples += outlier->samples < HISTORY_SIZE;
}

static bool is_like_failures(const struct outlier *suspect, const struct call_identity *identity) {
    return (suspect->has_many_sources || suspect->latest.source == identity->source) &&
           (suspect->has_many_paths || suspect->latest.path == identity->path);
}

void outlier_note_success(struct endpoint *endpoint, const struct call_identity *identity) {
    struct outlier *outlier = &endpoint->standing.outlier;
    struct list *suspects = &endpoint->upstream->suspects;
    record(outlier, false);
    if (!identity)
        return;
    outlier_clear(outlier);
    for (size_t left = size_min(suspects->length, SUSPECTS_PER_SUCCESS); left; left--) {
        struct link *link = list_shift(suspects);
        list_append(suspects, link);
        if (is_like_failures(outlier_of(link), identity))
            outlier_of(link)->witness = outlier;
    }
}

static bool is_beyond_chance(size_t failures, const struct outlier *peer) {
    double rate = (double)__builtin_popcount(peer->history) / peer->samples, chance = 1;
    for (size_t i = 0; i < size_min(failures, LONGEST_RUN) && chance > LEAST_CHANCE; i++)
        chance *= rate;
    return chance <= LEAST_CHANCE;
}

static bool has_peer_that_is_up(const struct endpoint *endpoint) {
    const struct lineup *lineup = endpoint->upstream->lineup;
    for (size_t i = 0; i < lineup->count; i++)
        if (i != endpoint->index && !lineup_at(lineup, i)->standing.is_down)
            return true;
    return false;
}

bool outlier_note_failure(struct endpoint *endpoint, struct call_identity identity) {
    struct outlier *outlier = &endpoint->standing.outlier;
    struct upstream *upstream = endpoint->upstream;
    size_t threshold = upstream->lineup->roster->balance.ejection.failures;
    record(outlier, true);
    if (!threshold || upstream->lineup->count == 1)
        return false;
    if (outlier->failures++) {
        outlier->has_many_sources |= identity.source != outlier->latest.source;
        outlier->has_many_paths |= identity.path != outlier->latest.path;
    } else {
        list_append(&upstream->suspects, &outlier->link);
    }
    outlier->latest = identity;
    /* A caller whose bad calls recur in step with the rotation sends them all to one endpoint. So
     * that endpoint gets the next calls too, which would have gone to its peers. */
    if (outlier->witness && !outlier->has_many_sources && outlier->failures >= SUSPICIOUS_RUN &&
        outlier->failures < threshold)
        balancer_repeat_turn(endpoint);
    if (outlier->failures < threshold)
        return false;
    if (outlier->witness)
        return is_beyond_chance(outlier->failures, outlier->witness);
    /* No peer can have answered since a first failure, or while all are down. */
    if (threshold == 1 || (outlier->failures == threshold && !has_peer_that_is_up(endpoint)))
        return true;
    /* Callers that take turns can each keep to one endpoint, and so never be compared. */
    if (outlier->failures == threshold)
        balancer_skip_turn(upstream);
    return false;
}

void outlier_clear(struct outlier *outlier) {
    link_remove(&outlier->link);
    *outlier = (struct outlier){.history = outlier->history, .samples = outlier->samples};
}

void outlier_forget_witnesses(struct upstream *upstream) {
    LIST_EACH (link, &upstream->suspects)
        outlier_of(link)->witness = NULL;
}
