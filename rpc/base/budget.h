/* The process-wide count of bytes held for calls, its limit (`limits.buffered_bytes`), and the
 * accounts that say whose bytes they are.
 *
 * When the limit is reached, the bytes that are needed next are usually not the ones to refuse. So
 * the count may exceed the limit for as long as it takes to evict the right calls, and never by
 * more than the limit again. The less a client holds, the further into that margin it may go.
 *
 * Any thread may call these. Each draws on the shared count in batches, so the call path seldom
 * touches it; a thread can be ahead of its real use by 128 KiB at most. */
#pragma once

#include "rpc/base/check.h"

#include <stdbool.h>

/* The message for a call that failed to hold its bytes. */
#define BUDGET_SPENT "the gateway cannot hold more data (limits.buffered_bytes)"

/* The bytes of one call, or of one client and all its calls. Only the thread that opened an account
 * may use it. Wherever an account is taken, NULL stands for the gateway itself. */
struct budget_account {
    size_t held;

    /* The rest is private. */
    struct budget_account *client; /* For a call's account: its client's. */
    bool is_closed;
};

/* For a call of `client`; or, with NULL, for a client. NULL when memory runs out. */
struct budget_account *budget_account_open(struct budget_account *client);
/* Nothing more may be taken. The account is freed once it has given everything back, so a call
 * keeps its client's account alive only by holding bytes. Accepts NULL. */
void budget_account_close(struct budget_account *account);

/* False, with nothing taken, if there is no room for this account. */
MUST_USE bool budget_take(struct budget_account *account, size_t bytes);
/* For bytes that are bounded by other means, and cannot be refused. */
void budget_charge(struct budget_account *account, size_t bytes);
void budget_give(struct budget_account *account, size_t bytes);

/* There is no limit until this is called. */
void budget_set_limit(size_t bytes);

/* `on_overload` is called, from any thread and from inside budget_take, whenever bytes are taken
 * beyond the limit. It must arrange for budget_excess to be freed. Without one, the limit is never
 * exceeded. Set it while no other thread uses the budget. */
void budget_on_overload(void (*on_overload)(void *argument), void *argument);

/* How much to free: zero within the limit, and otherwise enough to leave a little room. */
size_t budget_excess(void);

/* From now on the calling thread's bytes are counted, but never refused. It must bound them itself.
 */
void budget_exempt_thread(void);

/* Gives back what this thread has drawn and is not using. Call it before the thread ends. */
void budget_trim(void);

/* Whether half is used: the point at which bytes that are merely nice to have are let go. */
bool budget_is_tight(void);

/* What is held, which is exact when no other thread has taken any. */
size_t budget_used(void);
