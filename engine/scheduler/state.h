/* The engine's state. Private to engine/. */
#pragma once

#include "engine/scheduler/device_set.h"

struct engine {
    /* These are set once. */
    uint64_t identity;
    struct pool *priority_pool, *json_pool;

    /* Any thread may use the rest, holding `lock`. */
    struct engine_lock lock;
    struct device_set device_set;
    struct store store;
    struct file_set *files;              /* The current set, or NULL. */
    int64_t arrivals;                    /* Orders jobs in the devices' queues. */
    struct list copies;                  /* The copies' jobs, from submission to end. */
    struct list starved[PRIORITY_COUNT]; /* Jobs that wait for room, or for the cap on pins. */
    struct list reports;                 /* Tasks to post to jobs' owners after unlocking. */
};
