#include "rpc/upstream/outlier_detection.h"

#include "rpc/call/usage.h"
#include "rpc/upstream/channel.h"

enum {
    HISTORY_SIZE = 32,
    CANDIDATES_PER_SUCCESS = 4,
    RUN_TO_REPEAT_PICK = 3,
    LONGEST_RUN = 1000, /* Failures beyond this many add no evidence. */
};

/* A run of failures is significant if it is at most this likely at the peer's failure rate. */
static const double MIN_CHANCE = 1e-9;

struct call_identity call_identity_of(const struct channel *channel,
                                      const struct request *request) {
    return (struct call_identity){
        channel_hashes(channel, request) ? request->keys.hash : usage_client_id(request->usage),
        text_hash(request->path)};
}

static struct outlier_state *outlier_of(struct link *link) {
    return CONTAINER_OF(link, struct outlier_state, link);
}

static void record(struct outlier_state *outlier, bool is_failure) {
    outlier->history = outlier->history << 1 | is_failure;
    outlier->samples += outlier->samples < HISTORY_SIZE;
}

static bool matches_failures(const struct outlier_state *candidate,
                             const struct call_identity *identity) {
    return (candidate->has_many_sources || candidate->latest.source == identity->source) &&
           (candidate->has_many_paths || candidate->latest.path == identity->path);
}

void outlier_note_success(struct subchannel *subchannel, const struct call_identity *identity) {
    struct outlier_state *outlier = &subchannel->health.outlier;
    struct list *outlier_candidates = &subchannel->peers->outlier_candidates;
    record(outlier, false);
    if (!identity)
        return;
    outlier_clear(outlier);
    for (size_t left = size_min(outlier_candidates->length, CANDIDATES_PER_SUCCESS); left; left--) {
        struct link *link = list_shift(outlier_candidates);
        list_append(outlier_candidates, link);
        if (matches_failures(outlier_of(link), identity))
            outlier_of(link)->healthy_peer = outlier;
    }
}

static bool is_significant(size_t failures, const struct outlier_state *peer) {
    double rate = (double)__builtin_popcount(peer->history) / peer->samples, chance = 1;
    for (size_t i = 0; i < size_min(failures, LONGEST_RUN) && chance > MIN_CHANCE; i++)
        chance *= rate;
    return chance <= MIN_CHANCE;
}

static bool has_peer_that_is_up(const struct subchannel *subchannel) {
    for (size_t i = 0; i < subchannel->peers->count; i++) {
        const struct subchannel *peer = subchannel_group_at(subchannel->peers, i);
        if (peer != subchannel && !peer->health.is_down)
            return true;
    }
    return false;
}

bool outlier_note_failure(struct subchannel *subchannel, struct call_identity identity) {
    struct outlier_state *outlier = &subchannel->health.outlier;
    struct subchannel_group *peers = subchannel->peers;
    size_t threshold = peers->list->endpoint_set->balance.ejection.failures;
    record(outlier, true);
    if (!threshold || peers->count == 1)
        return false;
    if (outlier->failures++) {
        outlier->has_many_sources |= identity.source != outlier->latest.source;
        outlier->has_many_paths |= identity.path != outlier->latest.path;
    } else {
        list_append(&peers->outlier_candidates, &outlier->link);
    }
    outlier->latest = identity;
    /* A client whose bad calls recur in step with round robin sends them all to one endpoint. To
     * rule that out, the endpoint also gets the next call, which would have gone to a peer. */
    if (outlier->healthy_peer && !outlier->has_many_sources &&
        outlier->failures >= RUN_TO_REPEAT_PICK && outlier->failures < threshold) {
        peers->cursor = subchannel->index - peers->first;
        subchannel->last_picks[peers != &subchannel->channel->all] = 0;
    }
    if (outlier->failures < threshold)
        return false;
    if (outlier->healthy_peer)
        return is_significant(outlier->failures, outlier->healthy_peer);
    /* No comparison is possible after only one failure, or while all peers are down. */
    if (threshold == 1 || (outlier->failures == threshold && !has_peer_that_is_up(subchannel)))
        return true;
    /* Clients that alternate may each stay on one endpoint. Skip a turn, so that they move. */
    if (outlier->failures == threshold)
        peers->cursor = (peers->cursor + 1) % peers->count;
    return false;
}

void outlier_clear(struct outlier_state *outlier) {
    link_remove(&outlier->link);
    *outlier = (struct outlier_state){.history = outlier->history, .samples = outlier->samples};
}

void outlier_leave_peers(struct subchannel *subchannel) {
    link_remove(&subchannel->health.outlier.link);
    subchannel->health.outlier.healthy_peer = NULL;
}

void outlier_join_peers(struct subchannel *subchannel) {
    outlier_leave_peers(subchannel);
    if (subchannel->health.outlier.failures)
        list_append(&subchannel->peers->outlier_candidates, &subchannel->health.outlier.link);
}
