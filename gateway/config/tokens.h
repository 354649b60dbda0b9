/* Bearer tokens, stored as digests under a key that never leaves the process. A caller cannot know
 * the digest of its guess, so the time that a search takes reveals nothing about any token. */
#pragma once

#include "rpc/call/request.h"

/* A sorted array of digests. Any thread may search it. */
struct token_set {
    struct token_digest *at;
    size_t count;
};

/* Returns false if memory runs out. */
MUST_USE bool token_digest_of(struct text token, struct token_digest *out);

void token_set_sort(struct token_set *set);
bool token_set_has(const struct token_set *set, const struct token_digest *digest);
