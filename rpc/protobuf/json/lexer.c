#include "rpc/protobuf/json/lexer.h"

#include <endian.h>

static struct text rest(const struct lexer *lexer) {
    return (struct text){lexer->at, (size_t)(lexer->end - lexer->at)};
}

static bool fail_here(struct lexer *lexer, const char *cause) {
    lexer->token = lexer->at;
    return JSON_FAIL(lexer->error, "%s", cause);
}

size_t json_plain_length(struct text text) {
    const uint64_t ones = UINT64_MAX / 255;
    size_t i = 0;
    for (uint64_t word; i + sizeof word <= text.length; i += sizeof word) {
        memcpy(&word, text.data + i, sizeof word);
        word = le64toh(word);
        /* A subtraction sets a byte's top bit if it wraps. Borrows only disturb later bytes. */
        uint64_t special = word | (word - ones * ' ') | ((word ^ ones * '"') - ones) |
                           ((word ^ ones * '\\') - ones);
        if (special & ones << 7)
            return i + (size_t)__builtin_ctzll(special & ones << 7) / 8;
    }
    for (; i < text.length; i++) {
        uint8_t c = (uint8_t)text.data[i];
        if (c < ' ' || c >= 0x80 || c == '"' || c == '\\')
            break;
    }
    return i;
}

static const char *describe_next(struct lexer *lexer) {
    static const char *const words[] = {"true", "false", "null"};
    char c = lexer_peek(lexer);
    for (size_t i = 0; i < LENGTH(words); i++)
        if (text_starts_with(rest(lexer), text_of(words[i])))
            return words[i];
    if (lexer->at == lexer->end)
        return "the end of the input";
    if (text_starts_with(rest(lexer), TEXT(UTF8_BOM)))
        return "a byte order mark";
    if (c == '-' || (c >= '0' && c <= '9'))
        return "a number";
    return c == '{' ? "an object" : c == '[' ? "an array" : c == '"' ? "a string" : NULL;
}

bool lexer_set_unexpected(struct lexer *lexer, const char *what) {
    const char *description = describe_next(lexer);
    if (description)
        return JSON_FAIL(lexer->error, "expected %s, got %s", what, description);
    if (*lexer->at > ' ' && *lexer->at <= '~')
        return JSON_FAIL(lexer->error, "expected %s, got '%c'", what, *lexer->at);
    return JSON_FAIL(lexer->error, "expected %s, got the byte 0x%02x", what, (uint8_t)*lexer->at);
}

bool lexer_check_encoding(struct lexer *lexer) {
    struct text start = {lexer->at, size_min(rest(lexer).length, 4)};
    size_t zeros = 0;
    for (size_t i = 0; i < start.length; i++)
        zeros += start.data[i] == '\0';
    bool has_bom =
        text_starts_with(start, TEXT("\xff\xfe")) || text_starts_with(start, TEXT("\xfe\xff"));
    /* JSON begins with an ASCII character, and the wider encodings pad that with zeros. */
    if (!has_bom && (zeros == 4 || !memchr(start.data, '\0', size_min(start.length, 2))))
        return true;
    return fail_here(lexer, memmem(start.data, start.length, "\0\0", 2)
                                ? "the JSON is in UTF-32; save it as UTF-8"
                                : "the JSON is in UTF-16; save it as UTF-8");
}

/* Returns the UTF-16 code unit of the \uXXXX at `offset`, or -1 if there is no such escape. */
static int32_t code_unit(struct text text, size_t offset) {
    if (text.length < offset + 6 || text.data[offset] != '\\' || text.data[offset + 1] != 'u')
        return -1;
    int32_t unit = 0;
    for (size_t i = offset + 2; i < offset + 6; i++) {
        int c = (uint8_t)text.data[i], letter = c | 0x20;
        if (c >= '0' && c <= '9')
            unit = unit * 16 + c - '0';
        else if (letter >= 'a' && letter <= 'f')
            unit = unit * 16 + letter - 'a' + 10;
        else
            return -1;
    }
    return unit;
}

static void add_utf8(struct string *out, int32_t point) {
    static const int leads[] = {0, 0xc0, 0xe0, 0xf0};
    int following = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    output_byte(out, (char)(leads[following] | point >> 6 * following));
    while (following--)
        output_byte(out, (char)(0x80 | (point >> 6 * following & 0x3f)));
}

static bool read_escape(struct lexer *lexer) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    struct text text = rest(lexer);
    const char *letter = text.length > 1 ? memchr(letters, text.data[1], sizeof letters - 1) : NULL;
    if (letter) {
        output_byte(&lexer->unescaped, meanings[letter - letters]);
        lexer->at += 2;
        return true;
    }
    int32_t point = code_unit(text, 0);
    if (point < 0)
        return fail_here(lexer, "a string has an invalid escape");
    if (point >= 0xd800 && point <= 0xdfff) {
        int32_t low = code_unit(text, 6);
        bool is_pair = point < 0xdc00 && low >= 0xdc00 && low <= 0xdfff;
        if (!is_pair && !lexer->accepts_lone_surrogates)
            return fail_here(lexer, "a string has half of a surrogate pair");
        point = is_pair ? 0x10000 + ((point - 0xd800) << 10) + (low - 0xdc00) : 0xfffd;
        lexer->at += is_pair ? 6 : 0;
    }
    add_utf8(&lexer->unescaped, point);
    lexer->at += 6;
    return true;
}

/* Advances to the next quote or backslash. */
static bool read_run(struct lexer *lexer, struct text *run) {
    for (run->data = lexer->at;;) {
        lexer->at += json_plain_length(rest(lexer));
        if (lexer->at == lexer->end || *lexer->at == '\n' || *lexer->at == '\r')
            return fail_here(lexer, "a string has no closing quote on its line");
        if (*lexer->at == '"' || *lexer->at == '\\')
            break;
        size_t length = text_character_length(rest(lexer));
        if (length < 2)
            return fail_here(lexer, length ? "a string has a control character that is not escaped"
                                           : "a string is not valid UTF-8");
        lexer->at += length;
        if (!json_check_progress(lexer->error))
            return false;
    }
    run->length = (size_t)(lexer->at - run->data);
    return true;
}

bool lexer_string(struct lexer *lexer, const char *what, struct text *value) {
    if (!lexer_expect(lexer, '"', what) || !read_run(lexer, value))
        return false;
    if (*lexer->at == '\\') {
        lexer->unescaped.length = 0;
        output_text(&lexer->unescaped, *value);
        while (*lexer->at == '\\') {
            if (!read_escape(lexer) || !read_run(lexer, value) ||
                !json_check_progress(lexer->error))
                return false;
            output_text(&lexer->unescaped, *value);
        }
        if (lexer->unescaped.is_broken)
            return JSON_FAIL_NO_MEMORY(lexer->error);
        *value = string_text(&lexer->unescaped);
    }
    lexer->at++;
    return true;
}

bool lexer_number(struct lexer *lexer, const char *what, struct decimal *value) {
    char c = lexer_peek(lexer);
    if (c != '-' && (c < '0' || c > '9'))
        return lexer_fail_expecting(lexer, what);
    size_t length = decimal_read(rest(lexer), value);
    lexer->at += length;
    return length || fail_here(lexer, "a number is malformed");
}
