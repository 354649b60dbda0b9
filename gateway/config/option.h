/* The types that the option table is written in. */
#pragma once

#include "gateway/config/config.h"

struct loader;

/* A scalar, with its variables expanded. `text` lives as long as the configuration. */
struct value {
    const struct option *option;
    const char *key, *text;
    unsigned line;
};

enum shape {
    SHAPE_ONE,  /* Into an embedded struct. */
    SHAPE_LIST, /* Into a CONFIG_LIST. A lone entry needs no brackets. */
    SHAPE_MAP,  /* Into a CONFIG_LIST, with each key as the item's name. */
};

/* One key. It has either `parse`, for a scalar, or `section`. */
struct option {
    const char *name;
    size_t offset;
    void (*parse)(struct loader *loader, struct value value, void *out);
    const char *default_text;
    uint64_t min, max;
    const char *const *keywords; /* Ending in NULL, in the order of the enum. */
    const struct section *section;
    enum shape shape;
    bool is_required;
    const char *help;
};

/* One kind of mapping. */
struct section {
    const char *noun; /* As in "a route". */
    const char *example;
    size_t size;
    const struct option *options;
    size_t option_count;
    bool has_shorthand; /* A bare scalar stands for the first key. */
    /* What involves several keys. It runs only if they were all read. */
    void (*check)(struct loader *loader, void *item);
};

/* For a section's initializer. */
#define OPTIONS(type, rows) .size = sizeof(type), .options = (rows), .option_count = LENGTH(rows)

extern const struct section config_section;
