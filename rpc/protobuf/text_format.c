#include "rpc/protobuf/text_format.h"

#include <ctype.h>

enum { MAX_DEPTH = 32 };

struct parser {
    struct text rest;
    unsigned line, depth;
    struct arena *arena;
    struct status status;
};

/* Skips white space and comments, and returns the next byte, or NUL at the end. */
static char peek(struct parser *parser) {
    for (bool is_comment = false; parser->rest.length; parser->rest = text_after(parser->rest, 1)) {
        char c = parser->rest.data[0];
        bool ends_line = c == '\n' || (c == '\r' && !text_starts_with(parser->rest, TEXT("\r\n")));
        is_comment = !ends_line && (is_comment || c == '#');
        parser->line += ends_line;
        if (!is_comment && !isspace((unsigned char)c))
            return c;
    }
    return '\0';
}

static bool take(struct parser *parser, char punctuation) {
    bool is_next = peek(parser) == punctuation;
    parser->rest = text_after(parser->rest, is_next);
    return is_next;
}

static bool fail_expecting(struct parser *parser, const char *what) {
    struct text next = {parser->rest.data, text_character_length(parser->rest)};
    parser->status = parser->rest.length
                         ? status_new(RPC_INVALID_ARGUMENT, "line %u: expected %s, got \"%.*s\"",
                                      parser->line, what, TEXT_ARGS(next))
                         : status_new(RPC_INVALID_ARGUMENT, "line %u: expected %s before the end",
                                      parser->line, what);
    return false;
}

static void *allocate(struct parser *parser, size_t size) {
    void *memory = arena_allocate(parser->arena, 1, size);
    if (!memory)
        parser->status = status_no_memory();
    return memory;
}

static bool read_word(struct parser *parser, const char *what, struct text *word) {
    peek(parser);
    *word = (struct text){parser->rest.data, 0};
    while (word->length < parser->rest.length &&
           text_is_made_of((struct text){word->data + word->length, 1}, "_.+-"))
        word->length++;
    parser->rest = text_after(parser->rest, word->length);
    return word->length || fail_expecting(parser, what);
}

/* Takes up to `limit` digits in `base`, and returns their value. */
static unsigned take_digits(struct text *rest, unsigned base, size_t limit) {
    static const char digits[] = "0123456789abcdef";
    unsigned value = 0;
    for (const char *digit; limit-- && rest->length &&
                            (digit = memchr(digits, tolower((unsigned char)*rest->data), base));
         *rest = text_after(*rest, 1))
        value = value * base + (unsigned)(digit - digits);
    return value;
}

/* `rest` follows a backslash, and is not empty. */
static bool take_escape(struct text *rest, char *byte) {
    static const char letters[] = "abfnrtv\\'\"?", meanings[] = "\a\b\f\n\r\t\v\\'\"?";
    const char *letter = memchr(letters, *rest->data, sizeof letters - 1);
    bool is_hex = *rest->data == 'x';
    *rest = text_after(*rest, letter || is_hex);
    size_t length = rest->length;
    *byte = (char)(letter ? (unsigned)meanings[letter - letters]
                          : take_digits(rest, is_hex ? 16 : 8, is_hex ? 2 : 3));
    return letter || rest->length < length;
}

/* Adjacent strings are joined. Returns the length. `to` may be NULL, to only measure. */
static size_t read_strings(struct parser *parser, char *to) {
    size_t length = 0;
    struct text *rest = &parser->rest;
    for (char quote; (quote = peek(parser)) == '"' || quote == '\''; *rest = text_after(*rest, 1)) {
        for (*rest = text_after(*rest, 1); !rest->length || *rest->data != quote; length++) {
            if (rest->length < 2 || *rest->data == '\n')
                return fail_expecting(parser, "a closing quote on this line");
            char byte = *rest->data;
            *rest = text_after(*rest, 1);
            if (byte == '\\' && !take_escape(rest, &byte))
                return fail_expecting(parser, "an escape such as \\n or \\x41");
            if (to)
                to[length] = byte;
        }
    }
    return length;
}

static bool read_string(struct parser *parser, struct text *value) {
    struct parser again = *parser;
    size_t length = read_strings(parser, NULL);
    char *bytes = parser->status.code == RPC_OK ? allocate(parser, length + 1) : NULL;
    if (bytes)
        *value = (struct text){bytes, read_strings(&again, bytes)};
    return bytes != NULL;
}

static bool read_fields(struct parser *parser, char closer, struct text_field **end);

/* Appends a field at `*end`, and advances `end`. */
static bool read_value(struct parser *parser, struct text name, struct text_field ***end) {
    char next = peek(parser);
    struct text_field *field = allocate(parser, sizeof *field);
    if (!field)
        return false;
    *field = (struct text_field){.name = name, .line = parser->line};
    **end = field;
    *end = &field->next;
    if (take(parser, '{') || take(parser, '<'))
        return read_fields(parser, next == '{' ? '}' : '>', &field->children);
    field->kind = next == '"' || next == '\'' ? TEXT_FIELD_STRING : TEXT_FIELD_WORD;
    return field->kind == TEXT_FIELD_STRING ? read_string(parser, &field->value)
                                            : read_word(parser, "a value", &field->value);
}

static bool read_field(struct parser *parser, struct text_field ***end) {
    struct text name;
    if (!read_word(parser, "a field's name", &name))
        return false;
    if (!take(parser, ':') && (!peek(parser) || !strchr("{<[", peek(parser))))
        return fail_expecting(parser, "a colon");
    if (!take(parser, '['))
        return read_value(parser, name, end);
    for (bool is_first = true; !take(parser, ']'); is_first = false) {
        if (!is_first && !take(parser, ','))
            return fail_expecting(parser, "a comma or ]");
        if (peek(parser) != ']' && !read_value(parser, name, end))
            return false;
    }
    return true;
}

/* `closer` is NUL for the whole text. */
static bool read_fields(struct parser *parser, char closer, struct text_field **end) {
    if (++parser->depth > MAX_DEPTH)
        return fail_expecting(parser, "less nesting");
    while (peek(parser) && peek(parser) != closer) {
        if (!read_field(parser, &end))
            return false;
        if (!take(parser, ','))
            take(parser, ';');
    }
    parser->depth--;
    return !closer || take(parser, closer) || fail_expecting(parser, closer == '}' ? "}" : ">");
}

struct status text_format_parse(struct text source, struct arena *arena, struct text_field **out) {
    *out = NULL;
    if (memchr(source.data, '\0', source.length) || !text_is_utf8(source))
        return status_new(RPC_INVALID_ARGUMENT, "is not UTF-8 text; save it as UTF-8");
    struct parser parser = {source, .line = 1, .arena = arena};
    if (text_starts_with(source, TEXT(UTF8_BOM)))
        parser.rest = text_after(source, strlen(UTF8_BOM));
    read_fields(&parser, '\0', out);
    return parser.status;
}
