/* Reads the tokens of one borrowed JSON text, strictly by RFC 8259. A function that returns false
 * has set the error, and has left `token` at the error's position. */
#pragma once

#include "rpc/protobuf/json/error.h"
#include "rpc/protobuf/json/number.h"

struct lexer {
    const char *at, *end;
    const char *token; /* The start of the latest token that was read or peeked at. */
    struct json_error *error;
    struct string unescaped;      /* The owner frees it. */
    bool accepts_lone_surrogates; /* Half of a surrogate pair reads as U+FFFD. */
};

static inline bool json_is_space(char c) {
    return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

static inline bool json_starts_character(char c) {
    return ((uint8_t)c & 0xc0) != 0x80;
}

/* Returns the length of the leading ASCII run that needs no escaping in a JSON string. */
size_t json_plain_length(struct text text);

/* Skips white space, and returns the next byte without consuming it, or NUL at the end. */
static inline char lexer_peek(struct lexer *lexer) {
    const char *at = lexer->at;
    while (at < lexer->end && *at <= ' ' && json_is_space(*at))
        at++;
    lexer->token = lexer->at = at;
    return (char)(at < lexer->end ? *at : '\0');
}

/* These two consume the token if it is next. Otherwise they return false and set no error. */
static inline bool lexer_take(struct lexer *lexer, char punctuation) {
    bool is_next = lexer_peek(lexer) == punctuation;
    lexer->at += is_next;
    return is_next;
}

static inline bool lexer_take_word(struct lexer *lexer, struct text word) {
    bool is_next =
        lexer_peek(lexer) == word.data[0] &&
        text_starts_with((struct text){lexer->at, (size_t)(lexer->end - lexer->at)}, word);
    lexer->at += is_next ? word.length : 0;
    return is_next;
}

/* Returns the source text of the token just read. */
static inline struct text lexer_token(const struct lexer *lexer) {
    return (struct text){lexer->token, (size_t)(lexer->at - lexer->token)};
}

/* Sets the error to "expected WHAT, got X", where X describes the next token. Returns false. */
bool lexer_set_unexpected(struct lexer *lexer, const char *what);

/* Inline, so that the compiler sees the constant. */
MUST_USE static inline bool lexer_fail_expecting(struct lexer *lexer, const char *what) {
    lexer_set_unexpected(lexer, what);
    return false;
}

MUST_USE static inline bool lexer_expect(struct lexer *lexer, char punctuation, const char *what) {
    return lexer_take(lexer, punctuation) || lexer_fail_expecting(lexer, what);
}

/* Rejects UTF-16 and UTF-32, naming the encoding. Call it at the start of the text. */
MUST_USE bool lexer_check_encoding(struct lexer *lexer);

/* `value` is UTF-8, and is valid until the next string is read. */
MUST_USE bool lexer_string(struct lexer *lexer, const char *what, struct text *value);
MUST_USE bool lexer_number(struct lexer *lexer, const char *what, struct decimal *value);
