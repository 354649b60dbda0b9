/* The headers that an upstream sets on every request to it. Immutable once shared, and then any
 * thread may use it. The values may be secrets. */
#pragma once

#include "rpc/call/request.h"

#include <stdatomic.h>

struct request_edits {
    struct headers fields; /* :authority comes first, if it is among them. */
    atomic_size_t references;
};

/* With no fields. NULL when memory runs out. */
struct request_edits *request_edits_new(void);

/* These three accept NULL. */
void request_edits_retain(struct request_edits *edits);
void request_edits_release(struct request_edits *edits);
bool request_edits_equal(const struct request_edits *a, const struct request_edits *b);

/* A copy of `request` with those fields in place of its own. It borrows from both. NULL when memory
 * or the budget runs out. */
struct request *edited_request_new(const struct request *request,
                                   const struct request_edits *edits);
/* Accepts NULL. */
void edited_request_free(struct request *request);
