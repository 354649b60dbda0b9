/* Where the attempts of one call have been, so that the next can go elsewhere. A zeroed trail is
 * empty. It only compares its endpoints, so it needs no references to them. */
#pragma once

#include <stdbool.h>
#include <string.h>

struct subchannel;

enum { MOST_TRIED_ENDPOINTS = 8 };

struct tried_endpoints {
    const struct subchannel *subchannels[MOST_TRIED_ENDPOINTS]; /* The latest, oldest first. */
    size_t count;
    size_t total;   /* Ever noted. It does not move while an attempt waits for a slot. */
    bool is_strict; /* Two attempts are running, so the same endpoint will not do at all. */
};

/* Accepts NULL. */
static inline bool tried_endpoints_has(const struct tried_endpoints *tried,
                                       const struct subchannel *subchannel) {
    for (size_t i = 0; tried && i < tried->count; i++)
        if (tried->subchannels[i] == subchannel)
            return true;
    return false;
}

static inline void tried_endpoints_drop_oldest(struct tried_endpoints *tried) {
    tried->count--;
    memmove(tried->subchannels, tried->subchannels + 1, tried->count * sizeof(void *));
}

/* For an attempt that was never sent to the endpoint that it noted, if it noted one. */
static inline void tried_endpoints_undo_add(struct tried_endpoints *tried, size_t earlier_total) {
    if (tried->total == earlier_total + 1 && tried->count) {
        tried->count--;
        tried->total--;
    }
}

/* Accepts NULL. */
static inline void tried_endpoints_add(struct tried_endpoints *tried,
                                       const struct subchannel *subchannel) {
    if (!tried)
        return;
    if (tried->count == MOST_TRIED_ENDPOINTS)
        tried_endpoints_drop_oldest(tried);
    tried->subchannels[tried->count++] = subchannel;
    tried->total++;
}
