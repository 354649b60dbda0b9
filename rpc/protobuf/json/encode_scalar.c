#include "rpc/protobuf/field_numbers.h"
#include "rpc/protobuf/json/base64.h"
#include "rpc/protobuf/json/encoder.h"
#include "rpc/protobuf/json/time.h"
#include "rpc/protobuf/scalar.h"

#include <math.h>

/* Sets the error to the token just read, followed by `reason` and `suffix`. Returns false. */
static bool reject(struct encoder *encoder, const char *reason, struct text suffix) {
    struct text token = lexer_token(&encoder->lexer);
    return JSON_FAIL(&encoder->error, "%.*s%s %s%.*s", JSON_QUOTE(token), reason,
                     TEXT_ARGS(suffix));
}

static bool reject_range(struct encoder *encoder, enum proto_type type) {
    return reject(encoder, "is out of range for ", text_of(scalar_traits[type].name));
}

static bool reject_enum_value(struct encoder *encoder, const struct proto_enum *type) {
    unknowns_add_json_name(encoder->options.unknowns, TEXT(""));
    return reject(encoder, "is not a value of ", type->full_name);
}

static bool is_number(struct text text, struct decimal *number) {
    return text.length && decimal_read(text, number) == text.length;
}

static bool convert_integer(struct encoder *encoder, enum proto_type type,
                            const struct decimal *number, bool is_quoted, uint64_t *value) {
    uint64_t magnitude;
    if (!decimal_is_whole(number))
        return reject(encoder, "is not a whole number", TEXT(""));
    bool fits = decimal_to_magnitude(number, &magnitude);
    if (encoder->options.numbers_were_doubles && !is_quoted && (!fits || magnitude >> 53))
        return reject(encoder, "is 2^53 or more, so as a JSON number it may have been rounded: ",
                      TEXT("send it as a string"));
    return (fits && scalar_from_integer(type, number->is_negative, magnitude, value)) ||
           reject_range(encoder, type);
}

static bool convert_number(struct encoder *encoder, enum proto_type type,
                           const struct decimal *number, bool is_quoted, uint64_t *value) {
    if (scalar_traits[type].kind != SCALAR_REAL)
        return convert_integer(encoder, type, number, is_quoted, value);
    double real = decimal_to_real(number, type == PROTO_FLOAT);
    *value = scalar_from_real(type, real);
    return isfinite(real) || reject_range(encoder, type);
}

static bool convert_string(struct encoder *encoder, const struct proto_field *field,
                           struct text string, uint64_t *value) {
    struct decimal number;
    if (is_number(string, &number))
        return convert_number(encoder, field->type, &number, true, value);
    if (field->type == PROTO_ENUM) {
        const struct proto_enum_value *named = proto_enum_by_name(field->enumeration, string);
        if (!named)
            return reject_enum_value(encoder, field->enumeration);
        *value = (uint64_t)(int64_t)named->number;
        return true;
    }
    double real = text_equals(string, TEXT("NaN"))         ? NAN
                  : text_equals(string, TEXT("Infinity"))  ? INFINITY
                  : text_equals(string, TEXT("-Infinity")) ? -INFINITY
                                                           : 0;
    if (isfinite(real) || scalar_traits[field->type].kind != SCALAR_REAL)
        return reject(encoder, "is not a valid ", text_of(scalar_traits[field->type].name));
    *value = scalar_from_real(field->type, real);
    return true;
}

static bool read_unchecked(struct encoder *encoder, const struct proto_field *field,
                           uint64_t *value) {
    struct lexer *lexer = &encoder->lexer;
    bool is_enum = field->type == PROTO_ENUM;
    const char *what = is_enum ? "an enum's name or number" : "a number";
    *value = 0;
    if (field->type == PROTO_BOOL) {
        *value = lexer_take_word(lexer, TEXT("true"));
        return *value || lexer_take_word(lexer, TEXT("false")) ||
               lexer_fail_expecting(lexer, "true or false");
    }
    if (lexer_peek(lexer) == '"') {
        struct text string;
        return lexer_string(lexer, what, &string) && convert_string(encoder, field, string, value);
    }
    if (is_enum && field->enumeration->is_null_value && lexer_take_word(lexer, TEXT("null")))
        return true;
    struct decimal number;
    return lexer_number(lexer, what, &number) &&
           convert_number(encoder, field->type, &number, false, value);
}

/* Reads a number, bool or enum. Rejects a number outside a closed enum, which a backend ignores. */
static bool read_scalar(struct encoder *encoder, const struct proto_field *field, uint64_t *value) {
    const struct proto_enum *type = field->enumeration;
    return read_unchecked(encoder, field, value) &&
           (!type || !type->is_closed || proto_enum_by_number(type, (int32_t)*value) ||
            reject_enum_value(encoder, type));
}

void encoder_note_ignored(struct encoder *encoder, struct text type_name, struct text name) {
    unknowns_add_number(encoder->options.unknowns, UNKNOWN_NUMBER, type_name,
                        (uint32_t)text_hash(name));
}

bool skip_unknown_enum(struct encoder *encoder, const struct proto_field *field, bool *is_skipped) {
    struct lexer *lexer = &encoder->lexer;
    *is_skipped = false;
    if (!field->enumeration || lexer_peek(lexer) != '"')
        return true;
    const char *value = lexer->at;
    struct text name;
    struct decimal number;
    if (!lexer_string(lexer, "an enum's name", &name))
        return false;
    *is_skipped = !is_number(name, &number) && !proto_enum_by_name(field->enumeration, name);
    if (*is_skipped)
        encoder_note_ignored(encoder, field->enumeration->full_name, name);
    else
        lexer->at = value;
    return true;
}

static void write_scalar(struct string *out, const struct proto_field *field, uint64_t value) {
    wire_write_tag(out, field->number, scalar_traits[field->type].wire_type);
    scalar_write(out, field->type, value);
}

static bool encode_string(struct encoder *encoder, const struct proto_field *field,
                          bool omits_default) {
    struct text string;
    if (!lexer_string(&encoder->lexer, "a string", &string))
        return false;
    if (omits_default && !string.length)
        return true;
    if (field->type == PROTO_STRING) {
        wire_add_bytes(encoder->out, field->number, string);
        return true;
    }
    size_t prefix = prefixes_open(&encoder->prefixes, field->number);
    if (!base64_decode(encoder->out, string))
        return reject(encoder, "is not base64", TEXT(""));
    prefixes_close(&encoder->prefixes, prefix);
    return true;
}

bool encode_scalar(struct encoder *encoder, const struct proto_field *field, bool omits_default) {
    uint64_t value;
    if (field->type == PROTO_STRING || field->type == PROTO_BYTES)
        return encode_string(encoder, field, omits_default);
    if (!read_scalar(encoder, field, &value))
        return false;
    if (value || !omits_default)
        write_scalar(encoder->out, field, value);
    return true;
}

bool encode_packed(struct encoder *encoder, const struct proto_field *field) {
    uint64_t value;
    if (!read_scalar(encoder, field, &value))
        return false;
    scalar_write(encoder->out, field->type, value);
    return true;
}

bool encode_map_key(struct encoder *encoder, const struct proto_field *key) {
    struct text string;
    if (!lexer_string(&encoder->lexer, "a key in double quotes", &string))
        return false;
    if (key->type == PROTO_STRING) {
        wire_add_bytes(encoder->out, key->number, string);
        return true;
    }
    uint64_t value = text_equals(string, TEXT("true"));
    if (key->type == PROTO_BOOL && !value && !text_equals(string, TEXT("false")))
        return reject(encoder, "is not a valid ", TEXT("bool"));
    if (key->type != PROTO_BOOL && !convert_string(encoder, key, string, &value))
        return false;
    write_scalar(encoder->out, key, value);
    return true;
}

bool encode_time(struct encoder *encoder, enum proto_well_known kind) {
    bool is_timestamp = kind == PROTO_TIMESTAMP;
    const char *what = is_timestamp ? "a timestamp such as \"2024-05-17T09:30:00Z\""
                                    : "a duration such as \"1.5s\"";
    struct text string;
    struct time_value time;
    if (!lexer_string(&encoder->lexer, what, &string))
        return false;
    if (!(is_timestamp ? timestamp_read(string, &time) : duration_read(string, &time)))
        return reject(encoder, "is malformed or out of range: expected ", text_of(what));
    if (time.seconds)
        wire_add_varint(encoder->out, TIME_SECONDS, (uint64_t)time.seconds);
    if (time.nanos)
        wire_add_varint(encoder->out, TIME_NANOS, (uint64_t)(int64_t)time.nanos);
    return true;
}

bool encode_field_mask(struct encoder *encoder) {
    struct text paths;
    if (!lexer_string(&encoder->lexer, "a field mask such as \"user.displayName,photo\"", &paths))
        return false;
    /* In a URL, many clients write the names as the .proto file does. */
    if ((!encoder->is_in_parameter && memchr(paths.data, '_', paths.length)) ||
        json_plain_length(paths) < paths.length)
        return reject(encoder, "is not a field mask: write its names in lowerCamelCase", TEXT(""));
    while (paths.length) {
        struct text path = text_split(&paths, ',');
        if (!path.length)
            continue;
        size_t prefix = prefixes_open(&encoder->prefixes, FIELD_MASK_PATHS);
        for (size_t i = 0; i < path.length; i++) {
            bool is_capital = path.data[i] >= 'A' && path.data[i] <= 'Z';
            if (is_capital)
                output_byte(encoder->out, '_');
            output_byte(encoder->out, (char)(path.data[i] + (is_capital ? 'a' - 'A' : 0)));
        }
        prefixes_close(&encoder->prefixes, prefix);
    }
    return true;
}
