/* Learns an upstream's schema from whichever endpoint answers first. It asks one, and another only
 * when that is slow, so that a frozen endpoint does not hold up the calls to the rest. */
#pragma once

#include "rpc/reflection/learner.h"

struct learner_race;

/* As learner_start and learner_cancel. */
struct learner_race *learner_race_start(struct upstream *upstream,
                                        const struct proto_pool *fallback, learner_done_fn *on_done,
                                        void *argument);
void learner_race_cancel(struct learner_race *race);
