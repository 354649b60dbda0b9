#include "rpc/base/text.h"

#include <ctype.h>
#include <stdlib.h>

static bool is_blank(char c) {
    return c == ' ' || c == '\t';
}

uint64_t text_hash(struct text text) {
    uint64_t hash = 0xcbf29ce484222325U;
    for (size_t i = 0; i < text.length; i++)
        hash = (hash ^ (unsigned char)text.data[i]) * 0x100000001b3U;
    return hash;
}

struct text text_trim(struct text text) {
    while (text.length && is_blank(text.data[0]))
        text = text_after(text, 1);
    while (text.length && is_blank(text.data[text.length - 1]))
        text.length--;
    return text;
}

struct text text_split(struct text *rest, char separator) {
    struct text head = *rest;
    const char *found = head.length ? memchr(head.data, separator, head.length) : NULL;
    if (!found) {
        *rest = (struct text){0};
        return head;
    }
    head.length = (size_t)(found - head.data);
    *rest = (struct text){found + 1, rest->length - head.length - 1};
    return head;
}

struct text text_split_line(struct text *rest) {
    struct text line = {rest->data, 0};
    while (line.length < rest->length && line.data[line.length] != '\n' &&
           line.data[line.length] != '\r')
        line.length++;
    struct text tail = {line.data + line.length, rest->length - line.length};
    size_t ending = text_starts_with(tail, TEXT("\r\n")) ? 2 : 1;
    *rest = tail.length ? text_after(tail, ending) : (struct text){0};
    return line;
}

char text_take_unescaped(struct text *rest) {
    const char *at = rest->data;
    bool is_escape = rest->length >= 3 && at[0] == '%' && isxdigit((unsigned char)at[1]) &&
                     isxdigit((unsigned char)at[2]);
    size_t length = is_escape ? 3 : 1;
    *rest = (struct text){at + length, rest->length - length};
    if (!is_escape)
        return at[0];
    return (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
}

bool text_is_made_of(struct text text, const char *punctuation) {
    for (size_t i = 0; i < text.length; i++)
        if (!isalnum((unsigned char)text.data[i]) &&
            (!text.data[i] || !strchr(punctuation, text.data[i])))
            return false;
    return true;
}

bool text_has_token(struct text list, struct text token) {
    while (list.data)
        if (text_equals_ignoring_case(text_trim(text_split(&list, ',')), token))
            return true;
    return false;
}

static bool is_continuation(char c) {
    return ((unsigned char)c & 0xc0) == 0x80;
}

struct text text_clip(struct text text, size_t limit) {
    if (text.length <= limit)
        return text;
    while (limit && is_continuation(text.data[limit]))
        limit--;
    return (struct text){text.data, limit};
}

bool text_to_number(struct text text, uint64_t max, uint64_t *out) {
    uint64_t value = 0;
    for (size_t i = 0; i < text.length; i++) {
        unsigned digit = (unsigned)(text.data[i] - '0');
        if (digit > 9 || __builtin_mul_overflow(value, 10U, &value) ||
            __builtin_add_overflow(value, digit, &value))
            return false;
    }
    if (text.length == 0 || value > max)
        return false;
    *out = value;
    return true;
}

struct text text_from_number(uint64_t value, char storage[NUMBER_TEXT_SIZE]) {
    size_t start = NUMBER_TEXT_SIZE;
    do
        storage[--start] = (char)('0' + value % 10);
    while (value /= 10);
    return (struct text){storage + start, NUMBER_TEXT_SIZE - start};
}

size_t text_character_length(struct text text) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (text.length == 0)
        return 0;
    unsigned lead = (unsigned char)text.data[0];
    if (lead < 0x80)
        return 1;
    size_t length = lead >= 0xf8 ? 0 : lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : lead >= 0xc0 ? 2 : 0;
    if (length == 0 || length > text.length)
        return 0;
    uint32_t point = lead & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if (!is_continuation(text.data[i]))
            return 0;
        point = point << 6 | ((unsigned char)text.data[i] & 0x3fU);
    }
    bool is_surrogate = point >= 0xd800 && point <= 0xdfff;
    return point >= smallest[length] && point <= 0x10ffff && !is_surrogate ? length : 0;
}

size_t text_utf8_length(struct text text) {
    size_t total = 0;
    for (size_t length = 1; length && total < text.length; total += length)
        length = text_character_length(text_after(text, total));
    return total;
}
