/* The endpoints that an upstream should have now, by its configuration and the latest DNS. */
#pragma once

#include "gateway/config/config.h"
#include "rpc/upstream/endpoint.h"

struct vacancy {
    const struct endpoint_config *config;
    struct address address; /* Unless it has a `host`, or is missing. */
    struct host *host;
    char discovered[ADDRESS_TEXT_SIZE]; /* The address as text, if DNS gave it. */
    char absence[CAUSE_SIZE];           /* Why DNS did not, for one that is expected. */
    const struct vacancy *original;     /* Another that has its address. */
    bool may_differ;                    /* From `original`, as a server. */
};

/* At least one. The caller frees them. NULL when memory runs out. */
struct vacancy *vacancies_list(const struct upstream_config *upstream, size_t *count);

static inline const char *vacancy_name(const struct vacancy *vacancy) {
    return *vacancy->discovered ? vacancy->discovered : vacancy->config->address.text;
}

static inline bool vacancy_is_missing(const struct vacancy *vacancy) {
    return *vacancy->absence;
}
