#include "rpc/base/budget.h"

#include "rpc/base/memory.h"

#include <stdatomic.h>
#include <stdint.h>

/* Evictions free the excess plus the limit divided by this, so that they come in batches. */
enum { HEADROOM_DIVISOR = 32 };
/* A client is small while it holds at most the limit divided by this. */
enum { SMALL_CLIENT_DIVISOR = 16 };

static const size_t batch = 64 << 10;
static atomic_size_t limit = SIZE_MAX, reserved;
static _Thread_local size_t spare; /* Reserved by this thread and not in use. */
/* Zero during an overload. Otherwise bytes released after a forced charge could be taken again. */
static _Thread_local size_t max_spare;
static _Thread_local bool is_exempt;

static struct {
    void (*notify)(void *argument);
    void *argument;
} overload;

static size_t load(atomic_size_t *counter) {
    return atomic_load_explicit(counter, memory_order_relaxed);
}

void budget_set_limit(size_t bytes) {
    atomic_store(&limit, bytes);
}

void budget_on_overload(void (*on_overload)(void *argument), void *argument) {
    overload.notify = on_overload;
    overload.argument = argument;
}

void budget_exempt_thread(void) {
    is_exempt = true;
}

struct budget_account *budget_account_open(struct budget_account *client) {
    struct budget_account *account = memory_allocate(sizeof *account);
    if (account)
        *account = (struct budget_account){.client = client};
    return account;
}

static void free_if_done(struct budget_account *account) {
    if (account->is_closed && account->held == 0)
        memory_free(account);
}

void budget_account_close(struct budget_account *account) {
    if (!account)
        return;
    account->is_closed = true;
    free_if_done(account);
}

static bool reserve(size_t bytes, size_t ceiling) {
    if (atomic_fetch_add_explicit(&reserved, bytes, memory_order_relaxed) + bytes > ceiling) {
        atomic_fetch_sub_explicit(&reserved, bytes, memory_order_relaxed);
        return false;
    }
    spare += bytes;
    return true;
}

/* Reserves beyond the limit. No single call may hold more than the limit. A client may hold four
 * times the remaining margin, which leaves room for smaller clients (a dynamic threshold, as in a
 * network switch). Forced charges can fill the margin, so a small client gets a second margin. */
static bool overcommit(const struct budget_account *account, size_t bytes, size_t needed) {
    size_t most = load(&limit), ceiling = most + most / 2;
    size_t left = ceiling - size_min(ceiling, load(&reserved));
    size_t held = account ? account->held : 0;
    size_t client_held = account && account->client ? account->client->held : held;
    if (client_held + bytes <= most / SMALL_CLIENT_DIVISOR)
        return reserve(needed, 2 * most);
    return held + bytes <= most && client_held / 4 <= left && reserve(needed, ceiling);
}

OUT_OF_LINE static bool refill(const struct budget_account *account, size_t bytes,
                               bool may_refuse) {
    size_t needed = bytes - spare;
    max_spare = reserve(needed + batch, load(&limit)) ? 2 * batch : 0;
    if (max_spare || reserve(needed, load(&limit)))
        return true;
    bool is_reserved = is_exempt || !may_refuse
                           ? reserve(needed, SIZE_MAX)
                           : overload.notify && overcommit(account, bytes, needed);
    if (overload.notify)
        overload.notify(overload.argument);
    return is_reserved;
}

static bool take(struct budget_account *account, size_t bytes, bool may_refuse) {
    if (bytes > spare && !refill(account, bytes, may_refuse))
        return false;
    spare -= bytes;
    for (; account; account = account->client)
        account->held += bytes;
    return true;
}

bool budget_take(struct budget_account *account, size_t bytes) {
    return take(account, bytes, true);
}

void budget_charge(struct budget_account *account, size_t bytes) {
    take(account, bytes, false);
}

void budget_give(struct budget_account *account, size_t bytes) {
    if (bytes == 0) /* The account may have been freed. */
        return;
    for (struct budget_account *client; account; account = client) {
        client = account->client;
        account->held -= bytes;
        free_if_done(account);
    }
    spare += bytes;
    if (spare > max_spare) {
        atomic_fetch_sub_explicit(&reserved, spare - max_spare / 2, memory_order_relaxed);
        spare = max_spare / 2;
    }
}

void budget_trim(void) {
    atomic_fetch_sub_explicit(&reserved, spare, memory_order_relaxed);
    spare = 0;
}

size_t budget_excess(void) {
    size_t used = budget_used(), most = load(&limit);
    return used > most ? used - most + most / HEADROOM_DIVISOR : 0;
}

bool budget_is_tight(void) {
    return load(&reserved) > load(&limit) / 2;
}

size_t budget_used(void) {
    return load(&reserved) - spare;
}
