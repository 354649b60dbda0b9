/* The headers that the gateway sets on every request to an upstream. They are immutable once
 * shared, and any thread may then use them. The values may be secrets. */
#pragma once

#include "rpc/call/request.h"

#include <stdatomic.h>

struct request_edits {
    struct headers fields; /* :authority comes first, if present. */
    atomic_size_t references;
};

/* Returns an empty set, or NULL when memory runs out. */
struct request_edits *request_edits_new(void);

/* These three accept NULL. */
void request_edits_retain(struct request_edits *edits);
void request_edits_release(struct request_edits *edits);
bool request_edits_equal(const struct request_edits *a, const struct request_edits *b);

/* Returns a copy of `request` with the edits applied. The copy borrows from both arguments. Returns
 * NULL when memory or the budget runs out. */
struct request *edited_request_new(const struct request *request,
                                   const struct request_edits *edits);
/* Accepts NULL. */
void edited_request_free(struct request *request);
