/* Checks one endpoint periodically, over a connection of its own, and sets its health_status. */
#pragma once

#include "rpc/upstream/upstream.h"

struct health_check_settings {
    int64_t interval_ns, timeout_ns;
    const char *service; /* For gRPC. NULL asks about the server as a whole. */
    const char *path;    /* For HTTP. NULL requests /, and accepts any status below 500. */
};

struct health_checker;

/* `on_change` runs on `loop` when the health status changes. Returns NULL when memory runs out. */
struct health_checker *health_checker_start(struct loop *loop, struct upstream *upstream,
                                            struct endpoint *endpoint,
                                            const struct health_check_settings *settings,
                                            void (*on_change)(void *argument), void *argument);

/* Replaces the settings, which the checker borrows until they are replaced or it is stopped. */
void health_checker_configure(struct health_checker *checker,
                              const struct health_check_settings *settings);

/* Applies new DNS answers. Accepts NULL. */
void health_checker_refresh(struct health_checker *checker);

/* Leaves the health status unchanged. The checker is freed within the turn. Accepts NULL. */
void health_checker_stop(struct health_checker *checker);
