/* Inline functions that append a few bytes at a time to a string. As in rpc/base/string.h, the
 * string records a failed allocation, and the writer checks for it once, at the end. */
#pragma once

#include "rpc/base/string.h"

/* Returns room for `length` more bytes, to pass to output_commit. NULL if the string is broken. */
static inline char *output_reserve(struct string *out, size_t length) {
    if (out->capacity - out->length > length && !out->is_broken)
        return out->data + out->length;
    char *room = string_extend(out, length);
    if (room)
        out->length -= length;
    return room;
}

static inline void output_commit(struct string *out, char *end) {
    *end = '\0';
    out->length = (size_t)(end - out->data);
}

static inline void output_byte(struct string *out, char byte) {
    char *room = output_reserve(out, 1);
    if (!room)
        return;
    *room = byte;
    output_commit(out, room + 1);
}

static inline void output_text(struct string *out, struct text text) {
    char *room = text.length ? output_reserve(out, text.length) : NULL;
    if (room)
        output_commit(out, mempcpy(room, text.data, text.length));
}

/* Truncates the string to `length` bytes. */
static inline void output_rewind(struct string *out, size_t length) {
    if (out->data)
        output_commit(out, out->data + length);
}
