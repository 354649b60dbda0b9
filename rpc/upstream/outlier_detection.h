/* Decides when an endpoint's failures are its own. Private to rpc/upstream/.
 *
 * A call can fail because of what it asks, and then fails on any endpoint. So a run of failures
 * counts only once a peer has answered a call like them, and the more that peer fails too, the
 * longer the run must be. */
#pragma once

#include "rpc/base/list.h"
#include "rpc/call/request.h"

struct subchannel;
struct channel;

/* Calls are alike if both of these are the same. */
struct call_identity {
    uint64_t source; /* Its client; or its key, if a hash picks its endpoint. */
    uint64_t path;
};

struct call_identity call_identity_of(const struct channel *channel, const struct request *request);

/* Embedded by an endpoint, and zeroed. */
struct outlier_state {
    uint32_t history; /* A bit for each of its latest calls, set for a failure. */
    uint32_t samples; /* How many of those bits are in use. */
    size_t failures;  /* In a row. */

    /* About that run. */
    struct link link; /* Among its upstream's suspects. */
    struct call_identity latest;
    bool has_many_sources, has_many_paths;
    const struct outlier_state
        *healthy_peer; /* The latest peer to answer a call like them; or NULL. */
};

/* These need an endpoint that is in its upstream's lineup. */

/* `identity` may be NULL if the upstream has no suspects. */
void outlier_note_success(struct subchannel *subchannel, const struct call_identity *identity);
/* Whether the endpoint should be ejected. */
bool outlier_note_failure(struct subchannel *subchannel, struct call_identity identity);

/* Ends the run of failures. */
void outlier_clear(struct outlier_state *outlier);
/* For a new lineup, which may lack some of them. */
void outlier_forget_peers(struct channel *channel);
