/* Maintains a subchannel's health, and notifies the channel's watchers when it improves.
 * Private to rpc/upstream/. */
#pragma once

#include "rpc/upstream/subchannel.h"

/* Withdraws this loop's reports on the endpoint. The subchannel is down from then on. */
void subchannel_health_close(struct subchannel *subchannel);

/* Applies the endpoint's health_status. Also call it once on a new subchannel. */
void subchannel_health_refresh(struct subchannel *subchannel);
void subchannel_health_note_unreachable(struct subchannel *subchannel, enum connect_result result,
                                        const char *cause);
void subchannel_health_note_silent(struct subchannel *subchannel);
/* Records that the backend has answered a new connection or a silent one. */
void subchannel_health_note_connected(struct subchannel *subchannel);

/* What a call's result says about its backend. */
enum outcome {
    OUTCOME_NONE,
    OUTCOME_SUCCESS,
    OUTCOME_CLIENT_ERROR, /* The backend rejected the call, as a healthy backend may. */
    OUTCOME_SERVER_ERROR,
};

/* The subchannel must not be removed. `identity` is required for a server error, and while the
 * subchannel's peers include outlier candidates. */
void subchannel_health_note_outcome(struct subchannel *subchannel, enum outcome outcome,
                                    const struct call_identity *identity);
