/* One reactor's service, and all that its calls share across reloads. It hands each request to the
 * router of the latest plan, and keeps that router until the call is done. */
#pragma once

#include "gateway/plan.h"
#include "rpc/frontend.h"
#include "rpc/upstream/upstream.h"

struct desk {
    struct service service;
    struct fleet fleet;
    struct router *router; /* A reference. NULL until there is a plan. */
    struct list health_watches;
    bool is_draining;
};

void desk_init(struct desk *desk, struct loop *loop);

/* Routes new calls by `plan`. False, with nothing changed, when memory runs out. */
MUST_USE bool desk_switch(struct desk *desk, struct plan *plan);

/* Tells those who watch the gateway's health that it is stopping. */
void desk_drain(struct desk *desk);

/* Closes every upstream connection. All is freed once the loop has turned. */
void desk_close(struct desk *desk);
