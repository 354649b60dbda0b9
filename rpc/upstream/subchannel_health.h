/* Keeps an endpoint's standing, and tells its upstream's watches when that improves. Private to
 * rpc/upstream/. */
#pragma once

#include "rpc/upstream/subchannel.h"

void subchannel_health_init(struct subchannel *subchannel);
/* Takes back all that this loop has said of the backend. The endpoint is down from then on. */
void subchannel_health_close(struct subchannel *subchannel);

void subchannel_health_refresh(struct subchannel *subchannel);
void subchannel_health_note_unreachable(struct subchannel *subchannel, enum connect_result result,
                                        const char *cause);
void subchannel_health_note_silent(struct subchannel *subchannel);
/* The backend has answered a new connection, or a silent one. */
void subchannel_health_note_connected(struct subchannel *subchannel);

/* What the end of a call says of its backend. */
enum outcome {
    OUTCOME_NONE,
    OUTCOME_SUCCESS,
    OUTCOME_CLIENT_ERROR, /* It turned the call down, as a sound backend may. */
    OUTCOME_SERVER_ERROR,
};

/* The endpoint must be in its upstream's lineup. `identity` is needed for a fault, and while the
 * upstream has suspects. */
void subchannel_health_note_outcome(struct subchannel *subchannel, enum outcome outcome,
                                    const struct call_identity *identity);
