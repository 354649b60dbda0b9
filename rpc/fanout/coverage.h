/* The trailers that say how much of a fan-out answered, and how they add up in a tree of gateways:
 *
 *     fangate-succeeded: 7/8
 *     fangate-failed: 10.0.0.3:9001 UNAVAILABLE
 *     fangate-complete: true     (fewer than all succeeded, but `first` or `quorum` needed no more)
 */
#pragma once

#include "rpc/fanout/container.h"

/* What one member stands for: one call, or a whole subtree if its endpoint is a gateway. */
struct coverage {
    uint64_t succeeded, total;
    bool is_degraded; /* It answered OK, but without some of its own endpoints. */
    bool is_subtree;
};

struct coverage coverage_read(const struct status *status);

/* Makes a degraded success into the failure that `all` must count it as. */
void coverage_reject(struct status *status, struct coverage coverage, const char *label);

/* Adds up the members of a container. Zero it to begin. */
struct coverage_report {
    struct coverage sum;
    struct headers failures;
    /* From subtrees that were complete without them. They are listed last, since the gateway above
     * takes the first failure for the reason why this one is degraded. */
    struct headers tolerated_failures;
    bool has_failure;
};

/* `coverage` is what was read from the member's status; for a dismissed member it is not used. */
void coverage_add(struct coverage_report *report, const struct member *member,
                  struct coverage coverage, const char *name);

/* Whether a success would lack endpoints that should have been in it. */
bool coverage_is_degraded(const struct coverage_report *report, enum policy policy);

/* Replaces the coverage fields in `status`, and frees the report. */
void coverage_write(struct coverage_report *report, enum policy policy, struct status *status);
