/* What code outside the engine sees of an object. Any thread may use these. */
#pragma once

#include "engine/devices/layout.h"

enum { ENGINE_MAX_OBJECTS = 100000, OBJECT_NAME_SIZE = 256 };

/* A copy of an object's state at one time. The report owns `status`. */
struct object_report {
    char name[OBJECT_NAME_SIZE];
    struct layout layout;
    int64_t first_id;
    size_t pins;
    uint64_t devices; /* Bit i is set if the object is on device i of engine_list_devices. */
    bool is_pending, is_evictable;
    bool is_only_in_memory; /* No file or loadable could restore it. */
    struct status status;
};

/* Returns INVALID_ARGUMENT unless `name` is a valid object name. */
MUST_USE struct status object_check_name(struct text name);
