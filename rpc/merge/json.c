/* The merge's view of JSON. A document is validated once, when it is opened, so that later passes
 * need only find where each value ends. Values are copied with their exact text. */
#include "rpc/merge/format.h"
#include "rpc/protobuf/json/base64.h"
#include "rpc/protobuf/json/lexer.h"
#include "rpc/protobuf/json/time.h"

#include <math.h>

/* Validating. */

/* JavaScript servers write half a surrogate pair when they cut a snippet short. */
static struct lexer lexer_of(struct text text, struct json_error *error) {
    json_error_init(error, NULL);
    return (struct lexer){.at = text.data,
                          .end = text.data + text.length,
                          .error = error,
                          .accepts_lone_surrogates = true};
}

static bool validate_value(struct lexer *lexer, size_t depth);

static bool validate_members(struct lexer *lexer, char close, size_t depth) {
    if (depth == WIRE_MAX_DEPTH)
        return JSON_FAIL(lexer->error, "it is nested over %d levels deep", WIRE_MAX_DEPTH);
    if (lexer_take(lexer, close))
        return true;
    do {
        struct text name;
        if (close == '}' && !(lexer_string(lexer, "a name in double quotes", &name) &&
                              lexer_expect(lexer, ':', "':'")))
            return false;
        if (!validate_value(lexer, depth + 1))
            return false;
    } while (lexer_take(lexer, ','));
    return lexer_expect(lexer, close, close == '}' ? "',' or '}'" : "',' or ']'");
}

static bool validate_value(struct lexer *lexer, size_t depth) {
    struct text text;
    struct decimal number;
    if (lexer_take(lexer, '{'))
        return validate_members(lexer, '}', depth);
    if (lexer_take(lexer, '['))
        return validate_members(lexer, ']', depth);
    if (lexer_peek(lexer) == '"')
        return lexer_string(lexer, "a value", &text);
    return lexer_take_word(lexer, TEXT("true")) || lexer_take_word(lexer, TEXT("false")) ||
           lexer_take_word(lexer, TEXT("null")) || lexer_number(lexer, "a value", &number);
}

/* Reading valid JSON. */

/* `at` is an opening quote. Returns what follows the closing one. */
static const char *skip_string(const char *at) {
    for (at++; *at != '"'; at++)
        at += *at == '\\';
    return at + 1;
}

static const char *skip_container(const char *at) {
    size_t depth = 0;
    do {
        depth += *at == '{' || *at == '[';
        depth -= *at == '}' || *at == ']';
        at = *at == '"' ? skip_string(at) : at + 1;
    } while (depth);
    return at;
}

static bool is_separator(char c) {
    return c == ',' || c == ':' || json_is_space(c);
}

/* Takes the next value from `rest`, which is the inside of an object or an array. */
static bool next_value(struct text *rest, struct item *out) {
    const char *start = rest->data, *end = start + rest->length;
    while (start < end && is_separator(*start))
        start++;
    if (start == end)
        return false;
    const char *at = start;
    if (*at == '{' || *at == '[') {
        at = skip_container(at);
        *out = (struct item){.shape = *start == '{' ? ITEM_OBJECT : ITEM_LIST};
        out->contents = (struct text){start + 1, (size_t)(at - start) - 2};
    } else if (*at == '"') {
        at = skip_string(at);
        *out = (struct item){.shape = ITEM_SCALAR};
    } else {
        while (at < end && !is_separator(*at))
            at++;
        *out = (struct item){.shape = *start == 'n'                    ? ITEM_NULL
                                      : *start == 't' || *start == 'f' ? ITEM_SCALAR
                                                                       : ITEM_NUMBER};
    }
    out->encoded = (struct text){start, (size_t)(at - start)};
    *rest = (struct text){at, (size_t)(end - at)};
    return true;
}

static bool open_document(struct merger *merger, struct text document,
                          const struct proto_message *type, struct item *out) {
    if (text_starts_with(document, TEXT(UTF8_BOM)))
        document = text_after(document, strlen(UTF8_BOM));
    struct json_error error;
    struct lexer lexer = lexer_of(document, &error);
    bool is_valid = lexer_check_encoding(&lexer) && validate_value(&lexer, 0);
    if (is_valid && (lexer_peek(&lexer), lexer.at != lexer.end))
        is_valid = lexer_fail_expecting(&lexer, "the end");
    if (!is_valid)
        merger_fail(merger,
                    error.status.code == RPC_INVALID_ARGUMENT ? RPC_INTERNAL : error.status.code,
                    "invalid JSON: %s", status_message(&error.status).data);
    status_fini(&error.status);
    string_fini(&lexer.unescaped);
    return is_valid && next_value(&document, out);
}

/* Returns a copy that lasts as long as the merger. */
static struct text keep_text(struct merger *merger, struct text text) {
    char *copy = arena_allocate(&merger->texts, text.length, 1);
    if (copy)
        return (struct text){memcpy(copy, text.data, text.length), text.length};
    merger_fail_no_memory(merger);
    return TEXT("");
}

/* Returns the text of a string literal, which lasts as long as the merger. */
static struct text unquote(struct merger *merger, struct text literal) {
    struct text text = {literal.data + 1, literal.length - 2};
    if (!memchr(text.data, '\\', text.length))
        return text;
    struct json_error error;
    struct lexer lexer = lexer_of(literal, &error);
    bool is_read = lexer_string(&lexer, "a string", &text) || merger_fail_no_memory(merger);
    text = is_read ? keep_text(merger, text) : TEXT("");
    status_fini(&error.status);
    string_fini(&lexer.unescaped);
    return text;
}

static bool next_entry(struct merger *merger, const struct item *list, struct text *rest,
                       struct item *out) {
    bool is_found = next_value(rest, out);
    out->reply = list->reply;
    return is_found;
}

static bool next_member(struct merger *merger, const struct item *object, struct text *rest,
                        struct item *out) {
    struct item name;
    if (!next_value(rest, &name) || !next_entry(merger, object, rest, out))
        return false;
    out->name = unquote(merger, name.encoded);
    return merger_is_ok(merger);
}

static bool read_number(struct text text, struct value *out) {
    struct decimal decimal;
    uint64_t magnitude;
    if (!text.length || decimal_read(text, &decimal) != text.length)
        return false;
    *out = (struct value){.kind = VALUE_NUMBER};
    out->is_integer = decimal_is_whole(&decimal) && decimal_to_magnitude(&decimal, &magnitude);
    if (out->is_integer)
        out->number = decimal.is_negative ? -(long double)magnitude : magnitude;
    else
        out->number = decimal_to_real(&decimal, false);
    if (decimal.is_long && decimal_is_whole(&decimal)) /* Two 128-bit ids must not be equal. */
        out->text = decimal.mantissa;
    return true;
}

static bool read_time(struct text text, struct value *out) {
    struct time_value time;
    if (!timestamp_read(text, &time))
        return false;
    *out = (struct value){.kind = VALUE_JSON_TIME, .number = time.seconds, .nanos = time.nanos};
    return true;
}

/* A string that is not in `form` stays text. */
static void read_string(struct merger *merger, struct text text, enum merge_text_form form,
                        struct value *out) {
    bool is_number_or_time = form == MERGE_AS_NUMBER || form == MERGE_AS_TIME;
    if (is_number_or_time && (read_number(text, out) || read_time(text, out)))
        return;
    struct string bytes = {0};
    if (form == MERGE_AS_BYTES && base64_decode(&bytes, text))
        text = keep_text(merger, string_text(&bytes));
    if (bytes.is_broken)
        merger_fail_no_memory(merger);
    string_fini(&bytes);
    *out = (struct value){.kind = VALUE_TEXT, .text = text};
}

static bool read_value(struct merger *merger, const struct item *start,
                       const struct merge_node *path, enum merge_text_form form,
                       struct value *out) {
    char first = *start->encoded.data;
    *out = (struct value){.kind = VALUE_ABSENT};
    if (start->shape == ITEM_NULL || (path && !merger_expect(merger, start, ITEM_OBJECT)))
        return false;
    if (path) {
        struct text rest = start->contents;
        struct item last = {.shape = ITEM_NULL};
        for (struct item member; next_member(merger, start, &rest, &member);)
            last = node_names(path, &member) && member.shape != ITEM_NULL ? member : last;
        return last.shape != ITEM_NULL && read_value(merger, &last, path->child, form, out);
    }
    if (first == '"')
        read_string(merger, unquote(merger, start->encoded), form, out);
    else if (first == 't' || first == 'f')
        *out = (struct value){.kind = VALUE_BOOLEAN, .number = first == 't'};
    else if (!read_number(start->encoded, out))
        merger_fail(merger, RPC_INTERNAL, "\"%.*s\" is an object or an array, and not one value",
                    TEXT_ARGS(start->name.data ? start->name : text_clip(start->encoded, 20)));
    return true;
}

/* Writing. */

/* Writes any comma and name that come before the item's value. */
static void write_name(struct string *out, const struct item *item) {
    if (out->length && !strchr("{[", out->data[out->length - 1]))
        output_byte(out, ',');
    if (item->name.data) {
        string_add_json(out, item->name);
        output_byte(out, ':');
    }
}

static void write_item(struct merger *merger, const struct item *item) {
    write_name(merger->out, item);
    output_text(merger->out, item->encoded);
}

static size_t begin(struct merger *merger, const struct item *like) {
    write_name(merger->out, like);
    output_byte(merger->out, like->shape == ITEM_LIST ? '[' : '{');
    return 0;
}

static void write_entry(struct merger *merger, const struct item *list, struct text encoded) {
    write_item(merger, &(struct item){.encoded = encoded});
}

static void end(struct merger *merger, const struct item *like, size_t mark) {
    output_byte(merger->out, like->shape == ITEM_LIST ? ']' : '}');
}

/* The total is quoted if `like` is. */
static const char *write_total(struct merger *merger, const struct item *like,
                               const struct total *total) {
    int128 magnitude = total->integer < 0 ? -total->integer : total->integer;
    if (total->is_integer ? magnitude > UINT64_MAX : !isfinite(total->real))
        return total->is_integer ? "a 64-bit integer" : "a double";
    bool is_quoted = text_starts_with(like->encoded, TEXT("\""));
    char digits[NUMBER_MAX_LENGTH + 3], *at = digits;
    if (is_quoted)
        *at++ = '"';
    if (total->is_integer && total->integer < 0)
        *at++ = '-';
    at = total->is_integer ? number_put_unsigned(at, (uint64_t)magnitude)
                           : number_put_real(at, total->real, false);
    if (is_quoted)
        *at++ = '"';
    write_item(merger,
               &(struct item){.name = like->name, .encoded = {digits, (size_t)(at - digits)}});
    return NULL;
}

const struct merge_format json_format = {.open = open_document,
                                         .next_member = next_member,
                                         .next_entry = next_entry,
                                         .read_value = read_value,
                                         .write = write_item,
                                         .begin = begin,
                                         .write_entry = write_entry,
                                         .end = end,
                                         .write_total = write_total};
