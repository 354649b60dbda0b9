/* Bearer tokens, held as digests under a key that never leaves the process. A caller cannot know
 * the digest of its guess, so the time that a search takes tells it nothing about any token. */
#pragma once

#include "rpc/call/request.h"

/* Sorted. Any thread may search one. */
struct token_set {
    struct token_digest *at;
    size_t count;
};

/* False if memory ran out. */
MUST_USE bool token_digest_of(struct text token, struct token_digest *out);

void token_set_sort(struct token_set *set);
bool token_set_has(const struct token_set *set, const struct token_digest *digest);
