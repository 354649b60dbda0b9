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

/* A kind of scalar, such as a duration. values.h lists them. */
struct value_type {
    void (*parse)(struct loader *loader, struct value value, void *out);
    const char *description;  /* As in "a duration". */
    const char *alternative;  /* A word that is accepted too, such as "off". May be NULL. */
    const struct unit *units; /* NULL unless the value is a number with a unit. */
};

enum shape {
    SHAPE_ONE,  /* A mapping, read into an embedded struct. */
    SHAPE_LIST, /* A list of mappings, read into a CONFIG_LIST. A lone entry needs no brackets. */
    SHAPE_MAP,  /* Named mappings, read into a CONFIG_LIST. Each key becomes its item's name. */
};

/* One key. It has either a `type`, if its value is a scalar, or a `section` and a `shape`. */
struct option {
    const char *name;
    size_t offset; /* Of the key's field, within the section's struct. */
    const struct value_type *type;
    const char *default_text;    /* Parsed as if the file had it. NULL leaves the field zero. */
    uint64_t min, max;           /* A duration with no `max` may be from 1 ms to a week. */
    const char *const *keywords; /* In the order of the field's enum. Ends in NULL. */
    const struct section *section;
    enum shape shape;
    bool is_required;
    const char *help; /* Appears in --help, the man page and docs/reference/configuration.md. */
};

/* One kind of mapping. It is read into a struct that starts with a config_item. */
struct section {
    const char *noun, *example; /* For error messages, as in "a route" and "- {match: /}". */
    size_t size;
    const struct option *options;
    size_t option_count;
    bool has_shorthand; /* A scalar may stand for the mapping, as the value of its first key. */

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
