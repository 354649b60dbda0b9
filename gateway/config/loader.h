/* The state of one load of a configuration, with its error reporting, memory and size limits.
 * Private to gateway/config/. */
#pragma once

#include "gateway/config/option.h"
#include "rpc/base/name_table.h"

#include <yaml.h>

enum { MAX_ERRORS = 20 }; /* The load stops once it has reported this many. */

struct loader {
    struct config *config;
    const struct section *root;
    yaml_document_t *document;
    struct string *errors;
    size_t error_count, warning_count, visits, text_size;
    struct name_table entries; /* See loader_find_or_add. */
};

/* Reports an error. The message should quote what is wrong, then say how to fix it. */
PRINTF_LIKE(3) void loader_error(struct loader *loader, unsigned line, const char *format, ...);
/* Reports a setting that is valid but probably unintended. Does nothing after an error. */
PRINTF_LIKE(3) void loader_warn(struct loader *loader, unsigned line, const char *format, ...);

/* Whether the load has had too many errors, or has exceeded a size limit. */
bool loader_is_stopped(const struct loader *loader);
/* These count one mapping, or some text, against the limits on the file's size after aliases and
 * variables are expanded. They report an excess, and return false if the load has stopped. */
bool loader_count_visit(struct loader *loader, unsigned line);
bool loader_count_text(struct loader *loader, unsigned line, size_t length);

/* These allocate from the configuration's arena. The process exits if memory runs out. */
void *loader_allocate(struct loader *loader, size_t count, size_t size);
char *loader_copy(struct loader *loader, struct text text);

/* Reads the file that `key` names. The caller frees `out`. False after reporting an error. */
MUST_USE bool loader_read_file(struct loader *loader, unsigned line, const char *key,
                               const char *path, size_t limit_mib, struct string *out);

/* Returns the item that already has `name` in `scope`, or records `item` and returns NULL. A scope
 * is any address. For a map's entries, it is the `at` of the map's CONFIG_LIST. */
void *loader_find_or_add(struct loader *loader, const void *scope, struct text name, void *item);
/* Looks up `name`, a field of `item`, in a top-level map such as `&config->upstreams`. Returns the
 * entry, or NULL after reporting an error. */
void *loader_resolve_name(struct loader *loader, const void *map, const struct config_item *item,
                          const char *const *name);

/* Returns the line of the key that set `field`, a member of `item`; zero if the key is absent. */
unsigned config_line(const struct config_item *item, const void *field);
