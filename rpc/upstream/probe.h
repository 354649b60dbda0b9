/* Checks one backend's health, again and again, over a connection of its own, and sets its verdict.
 */
#pragma once

#include "rpc/upstream/cluster.h"

struct probe_settings {
    int64_t interval_ns, timeout_ns;
    const char *service; /* For gRPC. NULL asks about the server as a whole. */
    const char *path;    /* For HTTP. NULL takes any reply to / that is no server error. */
};

struct probe;

/* `on_verdict` runs on `loop` when the verdict changes. NULL when memory runs out. */
struct probe *probe_start(struct loop *loop, struct cluster *cluster, struct backend *backend,
                          const struct probe_settings *settings, void (*on_verdict)(void *argument),
                          void *argument);

/* The probe borrows its settings until this, or probe_stop. */
void probe_configure(struct probe *probe, const struct probe_settings *settings);

/* Catches up with the resolver. Accepts NULL. */
void probe_refresh(struct probe *probe);

/* Leaves the verdict as it is. The probe is freed within the turn. Accepts NULL. */
void probe_stop(struct probe *probe);
