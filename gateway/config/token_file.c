#include "gateway/config/token_file.h"

#include <ctype.h>

enum {
    MAX_FILE_MIB = 16,
    MIN_NAME_LENGTH = 3,    /* For the NAME in NAME=VALUE, when the value looks random. */
    MIN_RANDOM_LENGTH = 16, /* A run of letters this long may be base32 or base64. */
};

/* Strips a comment, spaces and a byte order mark, which joined files can have on any line. */
static struct text token_on(struct text line) {
    if (text_starts_with(line, TEXT(UTF8_BOM)))
        line = text_after(line, TEXT(UTF8_BOM).length);
    for (size_t i = 0; i < line.length; i++)
        if (line.data[i] == '#' && (i == 0 || line.data[i - 1] == ' ' || line.data[i - 1] == '\t'))
            line.length = i;
    return text_trim(line);
}

static bool starts_with_one_of(struct text text, const char *characters) {
    return strchr(characters, text.data[0]) != NULL;
}

static bool has(struct text text, const char *part) {
    return memmem(text.data, text.length, part, strlen(part)) != NULL;
}

static bool has_class(struct text text, int (*is_member)(int c)) {
    for (size_t i = 0; i < text.length; i++)
        if (is_member((unsigned char)text.data[i]))
            return true;
    return false;
}

/* Whether `text` looks like a word or a variable's name. Random text almost never does. */
static bool is_name(struct text text) {
    return text_is_made_of(text, "_-.") && has_class(text, isupper) != has_class(text, islower) &&
           (has(text, "_") || !has_class(text, isdigit));
}

/* Whether `token` has the form NAME=VALUE. An equals sign counts as padding instead if it follows
 * possible base64, at the end of the token or of one part of a JWT. */
static bool is_assignment(struct text token) {
    struct text rest = token, key = text_split(&rest, '=');
    if (!rest.data)
        return false;
    if (rest.length) {
        while (rest.length && rest.data[0] == '=')
            rest = text_after(rest, 1);
        return rest.length && rest.data[0] != '.';
    }
    bool is_short_word =
        key.length < MIN_RANDOM_LENGTH && text_is_made_of(key, "") && !has_class(key, isdigit);
    return key.length > 1 && (is_short_word ? is_name(key) || token.length % 4
                                            : is_name(key) && !text_is_made_of(key, ""));
}

static bool is_placeholder(struct text token) {
    struct text inner = text_after(token, 1);
    bool is_enclosed = inner.length && inner.data[inner.length - 1] == token.data[0];
    inner.length -= is_enclosed;
    if (starts_with_one_of(token, "$%@"))
        return text_is_made_of(inner, "_");
    if (starts_with_one_of(token, "_-")) /* As in __TOKEN__. */
        return is_enclosed && inner.length > 1 && inner.data[0] == token.data[0] &&
               inner.data[inner.length - 1] == token.data[0];
    return false;
}

static int class_of(char c) {
    return islower((unsigned char)c)   ? 0
           : isupper((unsigned char)c) ? 1
           : isdigit((unsigned char)c) ? 2
                                       : 3;
}

/* Random text switches character class at most of its characters, and words do not. */
static bool looks_random(struct text token) {
    size_t changes = 0;
    for (size_t i = 1; i < token.length; i++)
        changes += class_of(token.data[i]) != class_of(token.data[i - 1]);
    return token.length >= MIN_RANDOM_LENGTH && changes >= token.length / 2;
}

static bool starts_with_a_key(struct text token) {
    struct text key = text_split(&token, '=');
    return token.data && key.length >= MIN_NAME_LENGTH && is_name(key);
}

/* Rejects guessable lines: YAML, JSON, INI or shell syntax, and the output of a failed script.
 * Returns NULL for a plausible token. */
static const char *why_not_a_token(struct text token) {
    static const char words[] =
        "null,nil,none,undefined,nan,true,false,yes,no,on,off,n/a,eof,todo,"
        "tbd,changeme,change-me,change_me,replace-me,replace_me,-n,bearer,token,tokens";
    if (looks_random(token) && !starts_with_a_key(token))
        return NULL;
    struct text after_sign = token;
    while (after_sign.length && starts_with_one_of(after_sign, "&*!/"))
        after_sign = text_after(after_sign, 1);
    bool is_directive = after_sign.length < token.length && is_name(after_sign) &&
                        (token.data[0] != '/' || token.length > after_sign.length + 1);
    if (has(token, "${") || has(token, "$(") || has(token, "{{") || has(token, "$env:") ||
        is_placeholder(token))
        return "is a variable or a placeholder, and none is expanded here; write the token itself";
    if (is_assignment(token))
        return "has the form NAME=VALUE; write the token alone, with its name after a #";
    if (!has_class(token, isalnum) || starts_with_one_of(token, "[{<(`") ||
        token.data[token.length - 1] == ':' || has(token, ":[") || has(token, ":{") ||
        has(token, ":#") || is_directive)
        return "is a heading or markup, not a token; remove it, or put # before it";
    if (text_has_token(text_of(words), token))
        return "is a word that anyone could guess, such as a failed script prints; write a token, "
               "or remove the line";
    return NULL;
}

static const char *find_problem(struct text token) {
    for (size_t i = 0; i < token.length; i++) {
        char c = token.data[i];
        if (c == ' ' || c == '\t' || c == ',' || c == ';')
            return "has a space, comma or semicolon in it; write one token on each line, without "
                   "\"Bearer\", and put # before a comment";
        if (c == '"' || c == '\'')
            return "has quotes; write the token without them";
        if (c < ' ' || c > '~')
            return "has a character that is not printable ASCII, such as a curly quote or a "
                   "no-break space; retype it";
    }
    return token.length ? why_not_a_token(token) : NULL;
}

static struct token_set read_tokens(struct loader *loader, struct text content, const char *path,
                                    unsigned line) {
    size_t count = 0;
    for (struct text rest = content; rest.length;)
        count += token_on(text_split_line(&rest)).length > 0;
    if (count == 0)
        loader_error(loader, line,
                     "bearer_tokens_file \"%s\" has no tokens; write one on each line", path);
    struct token_set set = {.at = loader_allocate(loader, count + 1, sizeof *set.at)};
    for (size_t number = 1; content.length; number++) {
        struct text token = token_on(text_split_line(&content));
        const char *problem = find_problem(token);
        if (!problem && token.length && !token_digest_of(token, &set.at[set.count++]))
            problem = "cannot be stored: out of memory";
        if (problem) {
            loader_error(loader, line, "line %zu of bearer_tokens_file \"%s\" %s", number, path,
                         problem);
            break;
        }
    }
    token_set_sort(&set);
    return set;
}

struct token_set read_token_file(struct loader *loader, const char *path, unsigned line) {
    struct string file = {0};
    struct token_set set = {0};
    if (!loader_read_file(loader, line, "bearer_tokens_file", path, MAX_FILE_MIB, &file))
        return set;
    struct text content = string_text(&file);
    if (memchr(content.data, '\0', content.length))
        loader_error(loader, line,
                     "bearer_tokens_file \"%s\" is UTF-16 or binary; save it as UTF-8", path);
    else
        set = read_tokens(loader, content, path, line);
    string_fini(&file);
    return set;
}
