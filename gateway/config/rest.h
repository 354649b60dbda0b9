/* Which methods the routes lead to, and the table of those methods' REST bindings. */
#pragma once

#include "gateway/config/config.h"
#include "rpc/codecs/rest/table.h"

enum route_choice { AMONG_ALL_ROUTES, AMONG_REST_ROUTES };

/* Returns the route that sends some callers of the method at `path` to `upstream`, preferring the
 * one without conditions. Returns NULL if there is none. */
const struct route_config *config_route_to(const struct config *config, enum route_choice choice,
                                           size_t upstream, struct text path);

bool config_routes_cover(const struct config *config, struct text path);
bool config_has_rest(const struct config *config);
bool config_has_rest_route_to(const struct config *config, size_t upstream);

/* Returns the schema that the configuration itself gives an upstream, or NULL. */
static inline struct schema *config_schema_of(const struct config *config, size_t upstream) {
    return upstream == LOCAL_UPSTREAM ? config->builtin : config->upstreams.at[upstream].schema;
}

/* `reflected` is NULL, or has a schema or NULL for each upstream. Returns the only reference, or
 * NULL when memory runs out. */
struct rest_table *config_rest_table(const struct config *config, struct schema *const *reflected);
