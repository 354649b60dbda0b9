/* The endpoints that one call has tried, so that its next attempt can go elsewhere. A zeroed struct
 * is empty. The subchannel pointers are only compared, so they need no references. */
#pragma once

#include <stdbool.h>
#include <string.h>

enum { MAX_TRIED_ENDPOINTS = 8 };

struct tried_endpoints {
    const struct subchannel *subchannels[MAX_TRIED_ENDPOINTS]; /* Oldest first. */
    size_t count;
    size_t total;   /* How many were ever added. An attempt adds none while it awaits a slot. */
    bool is_strict; /* Two attempts are running, so a tried endpoint must never be reused. */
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

/* Removes the endpoint that an unsent attempt added, if it added one. */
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
    if (tried->count == MAX_TRIED_ENDPOINTS)
        tried_endpoints_drop_oldest(tried);
    tried->subchannels[tried->count++] = subchannel;
    tried->total++;
}
