/* Where the attempts of one call have been, so that the next can go elsewhere. A zeroed trail is
 * empty. It only compares its endpoints, so it needs no references to them. */
#pragma once

#include <stdbool.h>
#include <string.h>

struct subchannel;

enum { TRAIL_LENGTH = 8 };

struct trail {
    const struct subchannel *subchannels[TRAIL_LENGTH]; /* The latest, oldest first. */
    size_t count;
    size_t visits;  /* Ever noted. It does not move while an attempt waits for a slot. */
    bool is_strict; /* Two attempts are running, so the same endpoint will not do at all. */
};

/* Accepts NULL. */
static inline bool trail_has(const struct trail *trail, const struct subchannel *subchannel) {
    for (size_t i = 0; trail && i < trail->count; i++)
        if (trail->subchannels[i] == subchannel)
            return true;
    return false;
}

static inline void trail_forget_oldest(struct trail *trail) {
    trail->count--;
    memmove(trail->subchannels, trail->subchannels + 1, trail->count * sizeof(void *));
}

/* For an attempt that was never sent to the endpoint that it noted, if it noted one. */
static inline void trail_take_back(struct trail *trail, size_t earlier_visits) {
    if (trail->visits == earlier_visits + 1 && trail->count) {
        trail->count--;
        trail->visits--;
    }
}

/* Accepts NULL. */
static inline void trail_note(struct trail *trail, const struct subchannel *subchannel) {
    if (!trail)
        return;
    if (trail->count == TRAIL_LENGTH)
        trail_forget_oldest(trail);
    trail->subchannels[trail->count++] = subchannel;
    trail->visits++;
}
