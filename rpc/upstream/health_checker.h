/* Checks one backend's health, again and again, over a connection of its own, and sets its verdict.
 */
#pragma once

#include "rpc/upstream/upstream.h"

struct health_check_settings {
    int64_t interval_ns, timeout_ns;
    const char *service; /* For gRPC. NULL asks about the server as a whole. */
    const char *path;    /* For HTTP. NULL takes any reply to / that is no server error. */
};

struct health_checker;

/* `on_change` runs on `loop` when the verdict changes. NULL when memory runs out. */
struct health_checker *health_checker_start(struct loop *loop, struct upstream *upstream,
                                            struct endpoint *endpoint,
                                            const struct health_check_settings *settings,
                                            void (*on_change)(void *argument), void *argument);

/* The probe borrows its settings until this, or health_checker_stop. */
void health_checker_configure(struct health_checker *checker,
                              const struct health_check_settings *settings);

/* Catches up with the resolver. Accepts NULL. */
void health_checker_refresh(struct health_checker *checker);

/* Leaves the verdict as it is. The probe is freed within the turn. Accepts NULL. */
void health_checker_stop(struct health_checker *checker);
