/* The JWTs that a Gather's calls carry, other than the one that the Gather's own route has read.
 * Reading the request collects them. If any needs verifying, the request is read again afterwards.
 */
#pragma once

#include "gateway/routing/router.h"

/* Zero the struct, then set `on_verified`. */
struct gather_tokens {
    /* Fires once for each gather_tokens_verify, from the loop. */
    void (*on_verified)(struct gather_tokens *tokens, struct status status);

    /* The rest is private. */
    struct name_table by_text;
    struct gather_token *first;
    struct gather_token *unchecked; /* The first token that is JWT_UNCHECKED, or NULL. */
    struct verifier verifier;
    const struct request *request;
    struct verification verification;
};

/* Lends a call's request the JWT in its authorization header. False when memory runs out. */
MUST_USE bool gather_tokens_attach(struct gather_tokens *tokens, const struct router *router,
                                   struct request *request);

static inline bool gather_tokens_need_verifying(const struct gather_tokens *tokens) {
    return tokens->unchecked != NULL;
}

/* Verifies the tokens one at a time. Borrows the Gather's `request`. */
void gather_tokens_verify(struct gather_tokens *tokens, const struct router *router,
                          const struct request *request);
/* on_verified does not fire afterwards. */
void gather_tokens_cancel(struct gather_tokens *tokens);
void gather_tokens_fini(struct gather_tokens *tokens);
