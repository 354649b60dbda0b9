#include "rpc/base/string.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { FIRST_CAPACITY = 256 };

void string_fini(struct string *string) {
    free(string->data);
    *string = (struct string){0};
}

char *string_extend(struct string *string, size_t length) {
    if (string->is_broken)
        return NULL;
    size_t needed = string->length + length + 1;
    if (needed > string->capacity) {
        size_t capacity = size_max(needed, size_max(FIRST_CAPACITY, 2 * string->capacity));
        char *data = realloc(string->data, capacity);
        if (!data) {
            string->is_broken = true;
            return NULL;
        }
        string->data = data;
        string->capacity = capacity;
    }
    char *added = string->data + string->length;
    string->length += length;
    added[length] = '\0';
    return added;
}

void string_add(struct string *string, struct text text) {
    char *added = string_extend(string, text.length);
    if (added && text.length)
        memcpy(added, text.data, text.length);
}

void string_printf(struct string *string, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *added = string_extend(string, length);
    if (!added)
        return;
    va_start(arguments, format);
    vsnprintf(added, length + 1, format, arguments);
    va_end(arguments);
}

void string_add_json(struct string *string, struct text text) {
    size_t plain = 0; /* The start of the current run that needs no escaping. */
    string_add(string, TEXT("\""));
    for (size_t i = 0; i < text.length;) {
        unsigned char c = (unsigned char)text.data[i];
        size_t length = c < 0x80 ? 1 : text_character_length(text_after(text, i));
        if (length && c >= ' ' && c != '"' && c != '\\') {
            i += length;
            continue;
        }
        string_add(string, (struct text){text.data + plain, i - plain});
        if (c == '"' || c == '\\' || c == '\n')
            string_add(string, (struct text){(char[]){'\\', (char)(c == '\n' ? 'n' : c)}, 2});
        else
            string_printf(string, "\\u%04x", length ? c : 0xfffdU);
        plain = ++i;
    }
    if (plain < text.length)
        string_add(string, text_after(text, plain));
    string_add(string, TEXT("\""));
}
