/* The memory budget: the process-wide count of bytes held for calls, its limit
 * (`limits.buffered_bytes`), and the accounts that attribute bytes to calls and clients.
 *
 * The call that reaches the limit is usually not the one that should fail. So the count may exceed
 * the limit, up to double, while the right calls are evicted. The less a client holds, the more of
 * that margin it may use.
 *
 * Any thread may call these. Each thread reserves from the shared count in batches, so the call
 * path seldom touches it. A thread reserves at most 128 KiB more than it uses. */
#pragma once

#include "rpc/base/check.h"

#include <stdbool.h>

/* The status message of a call whose bytes the budget refused. */
#define BUDGET_EXHAUSTED "the gateway cannot hold more data (limits.buffered_bytes)"

/* The bytes of one call, or of one client and all its calls. Only the thread that opened an account
 * may use it. A NULL account stands for the gateway itself. */
struct budget_account {
    size_t held;

    /* The rest is private. */
    struct budget_account *client; /* Set only in a call's account. */
    bool is_closed;
};

/* Opens a call's account, or a client's if `client` is NULL. Returns NULL when memory runs out. */
struct budget_account *budget_account_open(struct budget_account *client);
/* No more bytes may be taken afterwards. The account is freed once it holds none, so a call keeps
 * its client's account alive only by holding bytes. Accepts NULL. */
void budget_account_close(struct budget_account *account);

/* Returns false, and takes nothing, if there is no room for this account. */
MUST_USE bool budget_take(struct budget_account *account, size_t bytes);
/* Takes bytes even beyond the limit. The caller must bound them by other means. */
void budget_charge(struct budget_account *account, size_t bytes);
void budget_give(struct budget_account *account, size_t bytes);

/* There is no limit until this is called. */
void budget_set_limit(size_t bytes);

/* `on_overload` runs inside budget_take or budget_charge, on any thread, whenever bytes are
 * requested beyond the limit. It must arrange for budget_excess bytes to be freed. Without it,
 * budget_take refuses at the limit. Set it while no other thread uses the budget. */
void budget_on_overload(void (*on_overload)(void *argument), void *argument);

/* Returns how much to free: zero within the limit, or else the excess plus a little headroom. */
size_t budget_excess(void);

/* Makes the calling thread's bytes count but never be refused. The thread must bound them. */
void budget_exempt_thread(void);

/* Releases this thread's unused reservation. Call it before the thread ends. */
void budget_trim(void);

/* True once half the budget is used. Callers then drop optional data, such as replay buffers. */
bool budget_is_tight(void);

/* Returns the bytes in use. The result includes other threads' unused reservations. */
size_t budget_used(void);
