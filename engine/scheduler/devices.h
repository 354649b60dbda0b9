/* What code outside the engine sees of the local devices: their settings and their state. */
#pragma once

#include "engine/devices/driver.h"
#include "rpc/base/counter.h"

enum { ENGINE_MAX_DEVICES = 64 };

struct engine;

struct device_tuning {
    const char *name;
    size_t slots, memory; /* Zero for the device's own default. */
    size_t queue_limit;
};

/* The pointers are valid as long as the engine. */
struct device_report {
    const char *name, *description;
    bool is_started;
    size_t slots, queue_limit, running, queued;
    const struct histogram *waits; /* How long ops waited for the start, a slot and memory. */
    size_t memory_bytes, used_bytes, pinned_bytes;
};

/* Reports the devices found so far, which are none before the first job. Starts nothing. */
size_t engine_list_devices(struct engine *engine, struct device_report out[ENGINE_MAX_DEVICES]);
