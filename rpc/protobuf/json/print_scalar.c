#include "rpc/protobuf/field_numbers.h"
#include "rpc/protobuf/json/base64.h"
#include "rpc/protobuf/json/lexer.h"
#include "rpc/protobuf/json/printer.h"
#include "rpc/protobuf/json/time.h"
#include "rpc/protobuf/scalar.h"

#include <inttypes.h>
#include <math.h>

static void print_quoted(struct string *out, struct text plain) {
    output_byte(out, '"');
    output_text(out, plain);
    output_byte(out, '"');
}

static void print_escape(struct string *out, char c) {
    static const char meanings[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    static const char hex[] = "0123456789abcdef";
    const char *meaning = memchr(meanings, c, sizeof meanings - 1);
    if (meaning)
        output_text(out, (struct text){(char[]){'\\', letters[meaning - meanings]}, 2});
    else
        output_text(out, (struct text){(char[]){'\\', 'u', '0', '0', hex[c >> 4], hex[c & 15]}, 6});
}

/* Unless `must_be_utf8` is set, each byte that is not valid UTF-8 becomes U+FFFD. */
static bool print_string(struct printer *printer, struct text text, bool must_be_utf8) {
    struct string *out = printer->out;
    output_byte(out, '"');
    while (text.length) {
        if (!printer_has_room(printer, text.length))
            return false;
        size_t length = json_plain_length(text);
        if (length == 0 && (uint8_t)text.data[0] >= 0x80)
            length = text_character_length(text);
        if (length) {
            output_text(out, (struct text){text.data, length});
        } else if ((uint8_t)text.data[0] < 0x80) {
            print_escape(out, text.data[0]);
        } else if (must_be_utf8) {
            return JSON_FAIL(&printer->error, "a string is not valid UTF-8");
        } else {
            output_text(out, TEXT(UTF8_REPLACEMENT));
        }
        length = size_max(length, 1);
        text = text_after(text, length);
    }
    output_byte(out, '"');
    return true;
}

static bool print_bytes(struct printer *printer, struct text bytes) {
    if (!printer_has_room(printer, base64_encoded_length(bytes.length)))
        return false;
    output_byte(printer->out, '"');
    base64_encode(printer->out, bytes);
    output_byte(printer->out, '"');
    return true;
}

static void print_integer(struct string *out, enum proto_type type, uint64_t value,
                          bool is_quoted) {
    char *at = output_reserve(out, NUMBER_MAX_LENGTH + 3);
    if (!at)
        return;
    bool is_negative = scalar_traits[type].kind != SCALAR_UNSIGNED && (int64_t)value < 0;
    if (is_quoted)
        *at++ = '"';
    if (is_negative)
        *at++ = '-';
    at = number_put_unsigned(at, is_negative ? -value : value);
    if (is_quoted)
        *at++ = '"';
    output_commit(out, at);
}

static void print_real(struct string *out, enum proto_type type, uint64_t value) {
    double real = scalar_to_real(type, value);
    if (!isfinite(real)) {
        print_quoted(out, text_of(isnan(real) ? "NaN" : real > 0 ? "Infinity" : "-Infinity"));
        return;
    }
    char *at = output_reserve(out, NUMBER_MAX_LENGTH);
    if (at)
        output_commit(out, number_put_real(at, real, type == PROTO_FLOAT));
}

static void print_enum(struct printer *printer, const struct proto_enum *type, uint64_t value) {
    struct string *out = printer->out;
    const struct proto_enum_value *named = runs_find_enum_value(&printer->runs, type, value);
    if (type->is_null_value)
        output_text(out, TEXT("null"));
    else if (named)
        print_quoted(out, named->name);
    else
        print_integer(out, PROTO_ENUM, value, false);
}

bool print_scalar(struct printer *printer, const struct proto_field *field,
                  const struct wire_field *occurrence) {
    enum proto_type type = field->type;
    if (type == PROTO_STRING)
        return print_string(printer, occurrence->bytes, field->verifies_utf8);
    if (type == PROTO_BYTES)
        return print_bytes(printer, occurrence->bytes);
    uint64_t value = scalar_from_wire(type, occurrence->value);
    if (type == PROTO_BOOL)
        output_text(printer->out, value ? TEXT("true") : TEXT("false"));
    else if (type == PROTO_ENUM)
        print_enum(printer, field->enumeration, value);
    else if (scalar_traits[type].kind == SCALAR_REAL)
        print_real(printer->out, type, value);
    else
        print_integer(printer->out, type, value,
                      !scalar_traits[type].is_32_bit &&
                          !printer->options.style.prints_bare_integers);
    return true;
}

bool print_map_key(struct printer *printer, const struct proto_field *key,
                   const struct wire_field *occurrence) {
    if (key->type == PROTO_STRING)
        return print_scalar(printer, key, occurrence);
    uint64_t value = scalar_from_wire(key->type, occurrence->value);
    if (key->type == PROTO_BOOL)
        print_quoted(printer->out, value ? TEXT("true") : TEXT("false"));
    else
        print_integer(printer->out, key->type, value, true);
    return true;
}

bool print_time(struct printer *printer, enum proto_well_known kind, struct span message) {
    const struct runs *runs = &printer->runs;
    struct time_value time = {
        .seconds = (int64_t)runs_last(runs, runs_find(runs, message, TIME_SECONDS)).value,
        .nanos = (int32_t)runs_last(runs, runs_find(runs, message, TIME_NANOS)).value,
    };
    char text[TIME_MAX_LENGTH];
    char *end = kind == PROTO_TIMESTAMP ? timestamp_put(text, time) : duration_put(text, time);
    if (!end)
        return JSON_FAIL(
            &printer->error, "%" PRId64 " seconds and %" PRId32 " nanos is not a valid %s",
            time.seconds, time.nanos, kind == PROTO_TIMESTAMP ? "Timestamp" : "Duration");
    print_quoted(printer->out, (struct text){text, (size_t)(end - text)});
    return true;
}

static bool is_lower(char c) {
    return c >= 'a' && c <= 'z';
}

/* Returns false if the path could not be recovered from its lowerCamelCase form. */
static bool print_mask_path(struct string *out, struct text path) {
    for (size_t i = 0; i < path.length; i++) {
        char c = path.data[i];
        if (c == '_' && i + 1 < path.length && is_lower(path.data[i + 1]))
            c = (char)(path.data[++i] - 'a' + 'A');
        else if (c == '_' || c == ',' || (c >= 'A' && c <= 'Z'))
            return false;
        output_byte(out, c);
    }
    return json_plain_length(path) == path.length;
}

bool print_field_mask(struct printer *printer, struct span message) {
    struct occurrences paths = {.span = message};
    struct wire_field path;
    output_byte(printer->out, '"');
    size_t start = printer->out->length;
    for (size_t i = 0; runs_next_occurrence(&printer->runs, &paths, &path); i++) {
        if (path.bytes.length && printer->out->length > start)
            output_byte(printer->out, ',');
        if (!printer_has_room(printer, path.bytes.length / 2))
            return false;
        if (!print_mask_path(printer->out, path.bytes)) {
            json_error_set(&printer->error, RPC_INVALID_ARGUMENT,
                           "a field mask's path is not in lower_snake_case");
            json_error_in_element(&printer->error, i);
            return false;
        }
    }
    output_byte(printer->out, '"');
    return true;
}
