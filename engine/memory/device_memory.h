/* One device's memory budget. Private to engine/, and guarded by the engine lock. */
#pragma once

#include "engine/devices/driver.h"
#include "engine/slots/shares.h"

struct device_memory {
    /* These never change once the device has been listed. */
    const char *name;
    uint64_t bit; /* Stands for the device in a set of devices. */
    const struct driver *driver;
    const struct device_info *info;
    struct pool *transfer_pool; /* One thread, which starts the device and then moves its data. */
    struct store *store;

    size_t limit, used;    /* In bytes, as are the counts below. */
    size_t pinned;         /* Part of `used`: the inputs of admitted jobs. */
    size_t capped;         /* Part of `pinned`: the inputs of ops, which have a cap (rule L12). */
    size_t reserved;       /* Part of `used`: the outputs of admitted jobs. */
    size_t unwritten;      /* Part of `reserved`: not yet filled by writes, so it evicts nothing. */
    size_t blocked;        /* Part of `reserved`: held by writes that wait to grow. */
    size_t idle;           /* Part of `used`: the replicas in `evictable`. */
    size_t kept;           /* Part of `used`: freed only by a Delete or a Put, pinned or not. */
    struct list evictable; /* Replicas, least recently used first. */
    struct shares stalled; /* The jobs that hold memory here for a stalled client, by size. */
    struct share *victim;  /* The stalled job that is being preempted, or NULL. */
};

static inline bool memory_can_allocate(const struct device_memory *memory, size_t size) {
    return !memory->info->largest_buffer || size <= memory->info->largest_buffer;
}

/* How many more bytes would fit if every idle replica were evicted. */
static inline size_t memory_room(const struct device_memory *memory) {
    return memory->limit - size_min(memory->limit, memory->used - memory->idle);
}
