/* Finds out which key signed a token, without delaying the loop. Routes then decide at once whether
 * they admit it: see gateway/filters/jwt.c. Everything here belongs to one loop. */
#pragma once

#include "gateway/jwt/cache.h"
#include "gateway/jwt/providers.h"
#include "rpc/loop/offload.h"

/* A plain value, which borrows all its members. */
struct verifier {
    struct loop *loop;
    struct jwt_cache *cache;
    const struct providers *providers;
    struct engine *engine; /* Its conversion pool checks the signatures. */
};

/* Returns a reference to a cached or newly parsed token, or NULL when memory runs out. A new one is
 * charged to `request`. If it is JWT_UNCHECKED, it needs a verification. */
struct jwt *verifier_read(const struct verifier *verifier, struct text token,
                          const struct request *request);

/* Makes one JWT_UNCHECKED token signed or invalid. The owner embeds it, zeroed, and sets on_done.
 */
struct verification {
    /* Fires once for each start, from the loop. It may start the verification again. */
    void (*on_done)(struct verification *verification, struct status status);

    /* The rest is private. */
    struct verifier verifier;
    struct jwt *jwt;
    const struct request *request;
    struct task step;
    struct timer poll;
    int64_t patience_end_ns; /* Zero until the verification has asked for keys. */
    uint64_t tried_version;  /* Of the keys that were last tried. */
    const char *problem;     /* Why those did not verify the token. */
    struct signature_job *job;
};

/* Borrows `jwt` and `request` until on_done or a cancel. */
void verification_start(struct verification *verification, const struct verifier *verifier,
                        struct jwt *jwt, const struct request *request);
/* on_done does not fire afterwards. Accepts a verification that is not running. */
void verification_cancel(struct verification *verification);
