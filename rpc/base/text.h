/* A borrowed string view, which need not end in NUL, and functions to parse it. */
#pragma once

#include "rpc/base/check.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <strings.h>

struct text {
    const char *data; /* NULL means absent, which differs from empty. */
    size_t length;
};

#define TEXT_INIT(literal) \
    { "" literal, sizeof(literal) - 1 }
#define TEXT(literal) ((struct text)TEXT_INIT(literal))
#define UTF8_BOM "\xef\xbb\xbf"
#define UTF8_REPLACEMENT "\xef\xbf\xbd" /* U+FFFD, for a byte that is not UTF-8. */

/* The arguments for "%.*s". */
#define TEXT_ARGS(text) (int)(text).length, (text).data ? (text).data : ""

static inline struct text text_of(const char *string) {
    return (struct text){string, strlen(string)};
}

/* Skips the first `length` bytes, which `text` must have. */
static inline struct text text_after(struct text text, size_t length) {
    return (struct text){text.data + length, text.length - length};
}

static inline bool text_starts_with(struct text text, struct text prefix) {
    return text.length >= prefix.length &&
           (prefix.length == 0 || memcmp(text.data, prefix.data, prefix.length) == 0);
}

static inline bool text_equals(struct text a, struct text b) {
    return a.length == b.length && text_starts_with(a, b);
}

static inline bool text_equals_ignoring_case(struct text a, struct text b) {
    return a.length == b.length &&
           (text_equals(a, b) || strncasecmp(a.data, b.data, a.length) == 0);
}

/* FNV-1a. It has no seed, so all gateways get the same value, and a peer can force collisions. */
uint64_t text_hash(struct text text);

/* Strips spaces and tabs from both ends. */
struct text text_trim(struct text text);

/* Returns the text before the first `separator`, and leaves the text after it in `rest`. If there
 * is no separator, returns everything and makes `rest` absent. */
struct text text_split(struct text *rest, char separator);

/* Like text_split, with a line ending (LF, CRLF or CR) as the separator. */
struct text text_split_line(struct text *rest);

/* Removes and returns one byte, decoding an escape such as %2F. `rest` must not be empty. */
char text_take_unescaped(struct text *rest);

/* True if `text` has only ASCII letters, digits and characters from `punctuation`. */
bool text_is_made_of(struct text text, const char *punctuation);

/* True if the comma-separated header value `list` contains `token`, ignoring case. */
bool text_has_token(struct text list, struct text token);

/* Truncates to at most `limit` bytes, at a UTF-8 character boundary. */
struct text text_clip(struct text text, size_t limit);

/* Parses decimal digits. Returns false for empty text, other characters, or a value over `max`. */
bool text_to_number(struct text text, uint64_t max, uint64_t *out);

enum { NUMBER_TEXT_SIZE = 20 };
/* Formats `value` in decimal. The result points into `storage`. */
struct text text_from_number(uint64_t value, char storage[NUMBER_TEXT_SIZE]);

/* Returns the length of the first UTF-8 character, or 0 if it is invalid or `text` is empty. */
size_t text_character_length(struct text text);
/* Returns the length of the longest prefix that is valid UTF-8. */
size_t text_utf8_length(struct text text);

static inline bool text_is_utf8(struct text text) {
    return text_utf8_length(text) == text.length;
}
