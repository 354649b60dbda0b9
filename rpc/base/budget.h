/* The process-wide count of bytes held for calls, and its limit (`limits.buffered_bytes`).
 *
 * Any thread may call these. Each draws on the shared count in batches, so the call path seldom
 * touches it; a thread can be ahead of its real use by 128 KiB at most. */
#pragma once

#include "rpc/base/check.h"

#include <stdbool.h>

/* The message for a call that failed to hold its bytes. */
#define BUDGET_SPENT "the gateway cannot hold more data (limits.buffered_bytes)"

/* There is no limit until this is called. */
void budget_set_limit(size_t bytes);

/* From now on the calling thread's bytes are counted, but never refused. It must bound them itself.
 */
void budget_exempt_thread(void);

/* False, with nothing taken, if that would exceed the limit. */
MUST_USE bool budget_take(size_t bytes);
void budget_give(size_t bytes);

/* Gives back what this thread has drawn and is not using. Call it before the thread ends. */
void budget_trim(void);

/* Whether half is used: the point at which bytes that are merely nice to have are let go. */
bool budget_is_tight(void);

/* What is held, which is exact when no other thread has taken any. */
size_t budget_used(void);
