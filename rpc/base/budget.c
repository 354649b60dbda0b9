#include "rpc/base/budget.h"

#include <stdatomic.h>
#include <stdint.h>

static const size_t batch = 64 << 10;
static atomic_size_t limit = SIZE_MAX, drawn;
static _Thread_local size_t spare; /* Drawn by this thread and not in use. */
static _Thread_local bool is_exempt;

static size_t peek(atomic_size_t *counter) {
    return atomic_load_explicit(counter, memory_order_relaxed);
}

void budget_set_limit(size_t bytes) {
    atomic_store(&limit, bytes);
}

void budget_exempt_thread(void) {
    is_exempt = true;
}

static bool draw(size_t bytes) {
    if (atomic_fetch_add_explicit(&drawn, bytes, memory_order_relaxed) + bytes > peek(&limit) &&
        !is_exempt) {
        atomic_fetch_sub_explicit(&drawn, bytes, memory_order_relaxed);
        return false;
    }
    spare += bytes;
    return true;
}

bool budget_take(size_t bytes) {
    if (bytes > spare && !draw(bytes - spare + batch) && !draw(bytes - spare))
        return false;
    spare -= bytes;
    return true;
}

void budget_give(size_t bytes) {
    spare += bytes;
    if (spare > 2 * batch) {
        atomic_fetch_sub_explicit(&drawn, spare - batch, memory_order_relaxed);
        spare = batch;
    }
}

void budget_trim(void) {
    atomic_fetch_sub_explicit(&drawn, spare, memory_order_relaxed);
    spare = 0;
}

bool budget_is_tight(void) {
    return peek(&drawn) > peek(&limit) / 2;
}

size_t budget_used(void) {
    return peek(&drawn) - spare;
}
