#include "rpc/protobuf/json/type_finder.h"

/* Each level of messages takes up to two brackets: its object, and an enclosing array or map. */
enum { MAX_BRACKET_DEPTH = 2 * WIRE_MAX_DEPTH };

struct object_type {
    const char *object, *type;
};

void type_finder_init(struct type_finder *finder, const char *json) {
    scratch_init(&finder->objects, sizeof(struct object_type));
    finder->next_object = 0;
    finder->searched_until = json;
}

void type_finder_fini(struct type_finder *finder) {
    scratch_fini(&finder->objects);
}

static bool search_value(struct type_finder *finder, struct lexer *lexer, unsigned depth);

static bool read_key(struct lexer *lexer, bool *is_type) {
    struct text key;
    if (!lexer_string(lexer, "a field name", &key))
        return false;
    *is_type = text_equals(key, TEXT("@type"));
    return lexer_expect(lexer, ':', "':'");
}

static bool search_object(struct type_finder *finder, struct lexer *lexer, unsigned depth) {
    const char *object = lexer->token, *type = NULL;
    if (lexer_take(lexer, '}'))
        return true;
    /* Reserve the entry now, so that entries stay in the order in which their objects begin. */
    size_t index = finder->objects.count;
    if (!scratch_push(&finder->objects, 1))
        return JSON_FAIL_NO_MEMORY(lexer->error);
    do {
        bool is_type;
        if (!read_key(lexer, &is_type))
            return false;
        if (is_type && !type)
            type = lexer->at;
        if (!search_value(finder, lexer, depth))
            return false;
    } while (lexer_take(lexer, ','));
    *(struct object_type *)scratch_at(&finder->objects, index) = (struct object_type){object, type};
    if (!type && finder->objects.count == index + 1)
        finder->objects.count = index;
    return lexer_expect(lexer, '}', "',' or '}'");
}

static bool search_array(struct type_finder *finder, struct lexer *lexer, unsigned depth) {
    if (lexer_take(lexer, ']'))
        return true;
    do {
        if (!search_value(finder, lexer, depth))
            return false;
    } while (lexer_take(lexer, ','));
    return lexer_expect(lexer, ']', "',' or ']'");
}

static bool search_value(struct type_finder *finder, struct lexer *lexer, unsigned depth) {
    struct text string;
    struct decimal number;
    if (depth > MAX_BRACKET_DEPTH)
        return JSON_FAIL_TOO_DEEP(lexer->error);
    if (!json_check_progress(lexer->error))
        return false;
    if (lexer_take(lexer, '{'))
        return search_object(finder, lexer, depth + 1);
    if (lexer_take(lexer, '['))
        return search_array(finder, lexer, depth + 1);
    if (lexer_peek(lexer) == '"')
        return lexer_string(lexer, "a value", &string);
    return lexer_take_word(lexer, TEXT("true")) || lexer_take_word(lexer, TEXT("false")) ||
           lexer_take_word(lexer, TEXT("null")) || lexer_number(lexer, "a value", &number);
}

bool type_finder_skip(struct lexer *lexer) {
    struct type_finder unused;
    type_finder_init(&unused, lexer->at);
    bool is_valid = search_value(&unused, lexer, 0);
    type_finder_fini(&unused);
    return is_valid;
}

static const char *find_recorded(struct type_finder *finder, const char *object) {
    const struct object_type *objects = finder->objects.items;
    for (; finder->next_object < finder->objects.count; finder->next_object++) {
        const struct object_type *entry = &objects[finder->next_object];
        if (entry->object >= object)
            return entry->object == object ? entry->type : NULL;
    }
    return NULL;
}

bool type_finder_find(struct type_finder *finder, struct lexer *lexer, const char **value) {
    CHECK(lexer_peek(lexer) == '{');
    const char *object = lexer->at++;
    bool is_first = false;
    if (lexer_peek(lexer) == '"' && !read_key(lexer, &is_first))
        return false;
    const char *after_key = lexer->at;
    if (!is_first && object >= finder->searched_until) {
        finder->objects.count = finder->next_object = 0;
        lexer->at = object;
        if (!search_value(finder, lexer, 0))
            return false;
        finder->searched_until = lexer->at;
    }
    *value = is_first ? after_key : find_recorded(finder, object);
    lexer->token = lexer->at = object;
    return true;
}
