/* Decides when to eject an endpoint for failing calls. Private to rpc/upstream/.
 *
 * A bad request fails on every endpoint. So a run of failures counts only once a peer has answered
 * a similar call. The more often that peer fails too, the longer the run must be. Where shards are
 * named, only the other replicas of the endpoint's shard are its peers. */
#pragma once

#include "rpc/base/list.h"
#include "rpc/call/request.h"

struct subchannel;
struct channel;

/* Two calls are similar if both fields are equal. */
struct call_identity {
    uint64_t source; /* The hash key if the balancer uses one, otherwise the client. */
    uint64_t path;
};

struct call_identity call_identity_of(const struct channel *channel, const struct request *request);

/* Each subchannel embeds one, initially zeroed. */
struct outlier_state {
    uint32_t history; /* One bit for each recent call, set for a failure. */
    uint32_t samples; /* How many bits of `history` are in use. */
    size_t failures;  /* Consecutive failures. */

    /* The rest describes the current run of failures. */
    struct link link; /* In the peers' `outlier_candidates`. */
    struct call_identity latest;
    bool has_many_sources, has_many_paths;
    const struct outlier_state *healthy_peer; /* The last to answer a similar call, or NULL. */
};

/* The next two functions need a subchannel that has not been removed from its channel. */

/* `identity` may be NULL if the peers include no outlier candidates. */
void outlier_note_success(struct subchannel *subchannel, const struct call_identity *identity);
/* Returns true if the endpoint should be ejected. */
bool outlier_note_failure(struct subchannel *subchannel, struct call_identity identity);

/* Ends the run of failures. */
void outlier_clear(struct outlier_state *outlier);
/* These carry a run of failures over to a new subchannel list, which may lack `healthy_peer`. */
void outlier_leave_peers(struct subchannel *subchannel);
void outlier_join_peers(struct subchannel *subchannel);
