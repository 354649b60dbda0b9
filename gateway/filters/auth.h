/* A route's `auth`: who may call it, and what becomes of their token. */
#pragma once

#include "gateway/routing/route_table.h"

/* What a caller has shown. A plain value, usable until the caller's call has ended. */
struct credentials {
    const struct downstream_info *downstream; /* Or NULL. */
    struct token_digest token;
    bool has_token;
};

/* The token is that of the last authorization field, or else one that has been consumed. */
struct credentials credentials_of(const struct request *request);

/* `route` may be NULL. */
bool auth_allows(const struct route_config *route, const struct credentials *credentials);

/* Refuses the request, or else consumes its token. `route` is the one that `table` found for it. */
MUST_USE struct status auth_admit(const struct route_table *table, const struct route_config *route,
                                  struct request *request);

/* Removes each authorization field that holds one of these tokens. */
void auth_withhold(struct request *request, const struct token_set *tokens);
