/* The endpoints that an upstream should have now, by its configuration and the latest DNS. */
#pragma once

#include "gateway/config/config.h"
#include "rpc/upstream/endpoint.h"

struct resolved_endpoint {
    const struct endpoint_config *config;
    struct address address; /* Unless it has a `host`, or is missing. */
    struct host *host;
    char discovered[ADDRESS_TEXT_SIZE];       /* The address as text, if DNS gave it. */
    char absence[CAUSE_SIZE];                 /* Why DNS did not, for one that is expected. */
    const struct resolved_endpoint *original; /* Another that has its address. */
    bool may_differ;                          /* From `original`, as a server. */
};

/* At least one. The caller frees them. NULL when memory runs out. */
struct resolved_endpoint *resolved_endpoints_list(const struct upstream_config *upstream,
                                                  size_t *count);

static inline const char *resolved_endpoint_name(const struct resolved_endpoint *resolved) {
    return *resolved->discovered ? resolved->discovered : resolved->config->address.text;
}

static inline bool resolved_endpoint_is_missing(const struct resolved_endpoint *resolved) {
    return *resolved->absence;
}
