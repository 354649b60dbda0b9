/* Lists the endpoints that an upstream should have now, from its configuration and DNS. */
#pragma once

#include "gateway/config/config.h"

struct resolved_endpoint {
    const struct endpoint_config *config;
    struct address address; /* Unset if the endpoint has a `host`, or is missing. */
    struct host *host;
    char discovered[ADDRESS_TEXT_SIZE];       /* The address as text, if `discover` found it. */
    char missing_reason[CAUSE_SIZE];          /* Empty unless the endpoint is missing. */
    const struct resolved_endpoint *original; /* The endpoint that this one duplicates, or NULL. */
    const struct resolved_endpoint
        *rival;      /* An endpoint of another shard that makes this one missing. */
    bool may_differ; /* The two may yet be different servers. */
};

/* Returns an array of at least one endpoint, which the caller frees, or NULL if memory runs out.
 * Sets `original`, `rival` and `may_differ` only if the upstream `may_fan_out`. */
struct resolved_endpoint *resolved_endpoints_list(const struct upstream_config *upstream,
                                                  size_t *count);

static inline const char *resolved_endpoint_name(const struct resolved_endpoint *resolved) {
    return *resolved->discovered ? resolved->discovered : resolved->config->address.text;
}

/* A missing endpoint is expected but has no usable address. It counts as down. */
static inline bool resolved_endpoint_is_missing(const struct resolved_endpoint *resolved) {
    return *resolved->missing_reason;
}
