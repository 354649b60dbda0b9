#include "engine/memory/lock.h"

#include "engine/devices/pool.h"

#include <stdlib.h>

static void free_task(struct task *task) {
    free(task);
}

void engine_lock_free_block(struct engine_lock *lock, void *block, size_t size) {
    if (size > LARGEST_FREED_AT_ONCE) {
        *(struct task *)block = (struct task){.run = free_task};
        if (pool_submit(lock->housekeeping, block))
            return;
    }
    free(block);
}
