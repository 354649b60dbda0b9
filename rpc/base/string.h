/* A growable, NUL-terminated string. A zeroed string is empty.
 *
 * A failed allocation sets `is_broken`, and later additions do nothing, so check it only once. */
#pragma once

#include "rpc/base/text.h"

struct string {
    char *data; /* NULL until something is added. */
    size_t length, capacity;
    bool is_broken;
};

void string_fini(struct string *string);

/* Appends `length` bytes and returns them for the caller to fill. NULL if `is_broken` is set. */
char *string_extend(struct string *string, size_t length);

void string_add(struct string *string, struct text text);
PRINTF_LIKE(2) void string_printf(struct string *string, const char *format, ...);

/* Adds a JSON string literal, with U+FFFD for each byte that is not UTF-8. */
void string_add_json(struct string *string, struct text text);

static inline struct text string_text(const struct string *string) {
    return (struct text){string->data ? string->data : "", string->length};
}
