/* The directory's page for one upstream. It makes rosters out of the configuration and DNS, and
 * keeps every backend that it can, so that connections and queues carry on. */
#pragma once

#include "gateway/discovery/directory.h"

struct listing {
    struct link link;
    const struct upstream_config *config;
    struct upstream *upstream;

    /* The rest is private. */
    struct directory *directory;
    struct listed *entries;
    size_t count;
};

/* Borrows `config` until listing_configure. NULL when memory runs out. */
struct listing *listing_new(struct directory *directory, const struct upstream_config *config);
void listing_free(struct listing *listing);

/* False if memory ran out, and it keeps its endpoints. */
bool listing_configure(struct listing *listing, const struct upstream_config *config);

/* Whether the endpoint's DNS answers can change the upstream's roster. */
bool listing_depends_on(const struct upstream_config *config,
                        const struct endpoint_config *endpoint);

/* Catches up with the resolver: publishes a new roster, if one is called for. */
void listing_refresh(struct listing *listing);
