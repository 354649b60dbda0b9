/* Reads a field_set from JSON. It validates the whole text, since a field may come again at the
 * very end, and since parsers that accept malformed JSON each read it in their own way. */
#include "rpc/fields/field.h"
#include "rpc/protobuf/json/base64.h"
#include "rpc/protobuf/json/lexer.h"

#include <ctype.h>

enum { MAX_NESTING = 256 };

struct reader {
    struct field_set *set;
    struct lexer lexer;
};

/* Names. Go and .NET match them in any letter case, protobuf's JSON takes userId for user_id, and
 * parsers in C end them at a NUL. */

/* Removes one character from `name`, and returns it in lower case. Returns NUL at the end. */
static char take_folded(struct text *name) {
    /* The characters outside ASCII whose other case is an ASCII letter. */
    static const struct {
        struct text character;
        char letter;
    } folds[] = {{TEXT_INIT("\u017f"), 's'},
                 {TEXT_INIT("\u212a"), 'k'},
                 {TEXT_INIT("\u0130"), 'i'},
                 {TEXT_INIT("\u0131"), 'i'}};
    while (name->length && (name->data[0] == '_' || name->data[0] == '-'))
        *name = text_after(*name, 1);
    if (!name->length)
        return '\0';
    uint8_t first = (uint8_t)name->data[0];
    for (size_t i = 0; first >= 0x80 && i < LENGTH(folds); i++) {
        if (text_starts_with(*name, folds[i].character)) {
            *name = text_after(*name, folds[i].character.length);
            return folds[i].letter;
        }
    }
    *name = text_after(*name, 1);
    return (char)tolower(first);
}

static bool is_spelling_of(struct text name, struct text other) {
    for (char letter; (letter = take_folded(&name)) == take_folded(&other);)
        if (!letter)
            return true;
    return false;
}

/* Advances the field's depth if `name` is the next step of its path. */
static bool offer_name(struct reader *reader, struct field *field, size_t depth, struct text name) {
    const struct field_step *step = field_step_at(field, depth);
    if (!step)
        return true;
    const struct proto_field *named = step->parent ? proto_field_by_name(step->parent, name) : NULL;
    if (named ? named == step->descriptor : text_equals(name, step->name))
        field->depth++;
    else if (!named && is_spelling_of(name, step->name))
        field->is_doubtful = true;
    else
        return true;
    return field_see(field, depth, reader->lexer.error);
}

/* Values. */

struct scalar {
    enum { JSON_STRING, JSON_NUMBER, JSON_BOOLEAN } kind;
    struct text text;
    struct decimal number;
};

static bool store_base64(struct reader *reader, struct field *field, struct text text) {
    struct string bytes = {0};
    if (base64_decode(&bytes, text))
        field_store_text(field, string_text(&bytes));
    else
        field->is_doubtful = true;
    bool is_broken = bytes.is_broken;
    string_fini(&bytes);
    return !is_broken || JSON_FAIL_NO_MEMORY(reader->lexer.error);
}

static bool store(struct reader *reader, struct field *field, const struct scalar *scalar) {
    const struct proto_field *descriptor = field_descriptor(field);
    uint64_t value;
    if (!descriptor && scalar->kind == JSON_NUMBER)
        field_store_decimal(field, &scalar->number, scalar->text);
    else if (!descriptor || descriptor->type == PROTO_STRING)
        field_store_text(field, scalar->text);
    else if (descriptor->type == PROTO_BYTES)
        return store_base64(reader, field, scalar->text);
    else if (field_parse_scalar(descriptor, scalar->text, &value))
        field_store_scalar(field, value);
    else
        field->is_doubtful = true;
    return true;
}

static bool read_scalar(struct lexer *lexer, struct scalar *scalar) {
    if (lexer_peek(lexer) == '"') {
        scalar->kind = JSON_STRING;
        return lexer_string(lexer, "a string", &scalar->text);
    }
    bool is_boolean = lexer_take_word(lexer, TEXT("true")) || lexer_take_word(lexer, TEXT("false"));
    if (!is_boolean && !lexer_number(lexer, "a value", &scalar->number))
        return false;
    scalar->kind = is_boolean ? JSON_BOOLEAN : JSON_NUMBER;
    scalar->text = lexer_token(lexer);
    return true;
}

/* `depth` counts the objects and arrays around a value. It `is_wanted` if it is on some path. */
static bool read_value(struct reader *reader, size_t depth, bool is_wanted);

static bool read_object(struct reader *reader, size_t depth, bool is_wanted) {
    struct lexer *lexer = &reader->lexer;
    if (is_wanted)
        fields_enter_object(reader->set, depth);
    if (lexer_take(lexer, '}'))
        return true;
    do {
        struct text name;
        if (!lexer_string(lexer, "a name", &name) || !lexer_expect(lexer, ':', "':'"))
            return false;
        bool is_on_a_path = false;
        for (size_t i = 0; is_wanted && i < reader->set->count; i++) {
            if (!offer_name(reader, &reader->set->at[i], depth, name))
                return false;
            is_on_a_path |= reader->set->at[i].depth > depth;
        }
        if (!read_value(reader, depth + 1, is_on_a_path))
            return false;
        if (is_on_a_path)
            fields_leave_member(reader->set, depth);
    } while (lexer_take(lexer, ','));
    return lexer_expect(lexer, '}', "',' or '}'");
}

static bool read_array(struct reader *reader, size_t depth) {
    if (lexer_take(&reader->lexer, ']'))
        return true;
    do {
        if (!read_value(reader, depth + 1, false))
            return false;
    } while (lexer_take(&reader->lexer, ','));
    return lexer_expect(&reader->lexer, ']', "',' or ']'");
}

/* JavaScript reads ["a"] as "a", and a server may accept an object in place of a name. */
static void doubt_container(struct field_set *set, size_t depth, bool is_array) {
    FIELDS_EACH (field, set)
        field->is_doubtful |= field->depth == depth && (is_array || field->step_count == depth);
}

static bool read_value(struct reader *reader, size_t depth, bool is_wanted) {
    struct lexer *lexer = &reader->lexer;
    if (!json_check_progress(lexer->error))
        return false;
    if (depth > MAX_NESTING)
        return JSON_FAIL(lexer->error, "the JSON is nested too deeply");
    bool is_array = lexer_take(lexer, '[');
    if (is_array || lexer_take(lexer, '{')) {
        if (is_wanted)
            doubt_container(reader->set, depth, is_array);
        return is_array ? read_array(reader, depth) : read_object(reader, depth, is_wanted);
    }
    if (lexer_take_word(lexer, TEXT("null")))
        return true;
    struct scalar scalar;
    if (!read_scalar(lexer, &scalar))
        return false;
    for (size_t i = 0; is_wanted && i < reader->set->count; i++) {
        struct field *field = &reader->set->at[i];
        if (field->depth == depth && field->step_count == depth && !store(reader, field, &scalar))
            return false;
    }
    return true;
}

static bool is_at_end(struct lexer *lexer) {
    lexer_peek(lexer);
    return lexer->at == lexer->end;
}

bool fields_read_json(struct field_set *set, struct text json, struct json_error *error) {
    if (text_starts_with(json, TEXT(UTF8_BOM)))
        json = text_after(json, strlen(UTF8_BOM));
    /* JavaScript writes half of a surrogate pair when a prompt is cut in the middle of an emoji. */
    struct reader reader = {set,
                            {.at = json.data,
                             .end = json.data + json.length,
                             .error = error,
                             .accepts_lone_surrogates = true}};
    struct lexer *lexer = &reader.lexer;
    fields_enter_object(set, 0); /* An empty body stands for an empty message. */
    bool is_read = is_at_end(lexer) ||
                   (lexer_expect(lexer, '{', "an object") && read_object(&reader, 0, true) &&
                    (is_at_end(lexer) || lexer_fail_expecting(lexer, "the end")));
    string_fini(&lexer->unescaped);
    return is_read;
}
