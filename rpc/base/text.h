/* A borrowed run of characters, which need not end in NUL. */
#pragma once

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

/* What follows the first `length` bytes, which it must have. */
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

/* FNV-1a. It has no seed, so every gateway gets the same value, and a peer can choose collisions.
 */
uint64_t text_hash(struct text text);

/* Without the spaces and tabs at either end. */
struct text text_trim(struct text text);

/* Returns what precedes the first `separator` and leaves what follows it in `rest`. Without a
 * separator it returns everything, and `rest` becomes absent. */
struct text text_split(struct text *rest, char separator);

/* As text_split, at a line's ending: LF, CRLF or CR. */
struct text text_split_line(struct text *rest);

/* Takes one byte from text that is not empty, decoding it if it is a whole escape such as %2F. */
char text_take_unescaped(struct text *rest);

/* Whether it has only ASCII letters, digits and characters of `punctuation`. */
bool text_is_made_of(struct text text, const char *punctuation);

/* Whether a comma-separated header value has `token` in it, in any letter case. */
bool text_has_token(struct text list, struct text token);

/* At most `limit` bytes, cut between UTF-8 characters. */
struct text text_clip(struct text text, size_t limit);

/* Reads decimal digits and nothing else. False if there are none, or the value exceeds `max`. */
bool text_to_number(struct text text, uint64_t max, uint64_t *out);

enum { NUMBER_TEXT_SIZE = 20 };
/* The decimal form, which lives in `storage`. */
struct text text_from_number(uint64_t value, char storage[NUMBER_TEXT_SIZE]);

/* The length of the well-formed UTF-8 character that `text` starts with, or 0. */
size_t text_character_length(struct text text);
/* How much of it, from the start, is well-formed UTF-8. */
size_t text_utf8_length(struct text text);

static inline bool text_is_utf8(struct text text) {
    return text_utf8_length(text) == text.length;
}
