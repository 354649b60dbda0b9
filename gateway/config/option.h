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

    /* Each hook is optional, and runs after the same hook of the sections inside this one. */

    /* Checks rules that involve several keys, and derives fields from them. Runs as soon as the
     * mapping has been read, and only if it had no errors. */
    void (*check)(struct loader *loader, void *item);
    /* Resolves references to other sections. Runs in table order once the whole file has been read,
     * even after errors, so that all are reported together. Also runs for an absent SHAPE_ONE. */
    void (*link)(struct loader *loader, void *item);
    /* Releases whatever the item holds outside the arena. The item may be only partly filled. */
    void (*release)(void *item);
};

/* Returns an entry of a list or map of this section. `entries` is the `at` of its CONFIG_LIST. */
static inline struct config_item *section_entry(const struct section *section, void *entries,
                                                size_t index) {
    return (struct config_item *)(void *)((char *)entries + index * section->size);
}
