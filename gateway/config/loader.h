/* Reads a YAML document into structs, as a table directs. Private to gateway/config/. */
#pragma once

#include "gateway/config/config.h"
#include "rpc/base/name_table.h"

#include <yaml.h>

enum { MOST_ERRORS = 20 }; /* That are reported. */

struct loader {
    struct config *config;
    yaml_document_t *document;
    struct string *errors;
    size_t error_count, warning_count, visits, text_size;
    struct name_table entries; /* Of every map; see loader_find_entry. */
};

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

void loader_read(struct loader *loader, const struct section *section, const yaml_node_t *node,
                 struct config_item *item);

/* Counts text against what a file may stand for. False, after reporting it, if that is too much or
 * the walk has already been stopped. */
bool loader_count_text(struct loader *loader, unsigned line, size_t length);

/* The entry with that name in a CONFIG_LIST that was read from a map, or NULL. */
const struct config_item *loader_find_entry(struct loader *loader, const void *entries,
                                            const char *name);

/* Reports a mistake: say what is wrong, quoting the word, then how to mend it. */
PRINTF_LIKE(3) void loader_error(struct loader *loader, unsigned line, const char *format, ...);
/* The same, for what is allowed but unlikely to be meant. */
PRINTF_LIKE(3) void loader_warn(struct loader *loader, unsigned line, const char *format, ...);

/* From the configuration's arena. The process exits if memory runs out. */
void *loader_allocate(struct loader *loader, size_t count, size_t size);
char *loader_copy(struct loader *loader, struct text text);

/* The line of the key that `field`, a member of `item`, was read from; zero if it was not given. */
unsigned config_line(const struct config_item *item, const void *field);
