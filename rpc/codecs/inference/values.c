#include "rpc/codecs/inference/values.h"

#include <math.h>

/* FP16 and BF16, which C lacks. Both have a sign, an exponent and a fraction, as IEEE 754 says. */

struct narrow_format {
    int fraction_bits, bias;
};

static struct narrow_format narrow_format_of(const struct datatype *datatype) {
    return datatype == &datatypes[DataType_TYPE_FP16] ? (struct narrow_format){10, 15}
                                                      : (struct narrow_format){7, 127};
}

/* Rounds to the nearest, and to even on a tie. */
static uint16_t to_narrow(struct narrow_format format, double value) {
    unsigned infinity = (2U * (unsigned)format.bias + 1) << format.fraction_bits, bits = infinity;
    if (isnan(value)) {
        bits |= 1U << (format.fraction_bits - 1);
    } else if (fabs(value) < ldexp(2, format.bias)) {
        int exponent = fabs(value) < ldexp(2, -format.bias) ? 1 - format.bias : ilogb(value);
        /* The leading one adds to the exponent's field, and so does a carry from rounding. */
        bits = ((unsigned)(exponent + format.bias - 1) << format.fraction_bits) +
               (unsigned)nearbyint(ldexp(fabs(value), format.fraction_bits - exponent));
    }
    return (uint16_t)(bits | (signbit(value) ? 0x8000U : 0));
}

static double from_narrow(struct narrow_format format, unsigned bits) {
    unsigned one = 1U << format.fraction_bits, fraction = bits % one;
    int exponent = (int)((bits & 0x7fff) / one);
    double magnitude = exponent > 2 * format.bias
                           ? (fraction ? NAN : INFINITY)
                           : ldexp(exponent ? one + fraction : 2 * fraction,
                                   exponent - format.bias - format.fraction_bits);
    return bits & 0x8000 ? -magnitude : magnitude;
}

static uint64_t real_to_bits(const struct datatype *datatype, double value) {
    uint64_t bits = 0;
    float single = (float)value;
    if (datatype->size == sizeof(uint16_t))
        return to_narrow(narrow_format_of(datatype), value);
    memcpy(&bits, datatype->size == sizeof single ? (void *)&single : &value, datatype->size);
    return bits;
}

static double real_from_bits(const struct datatype *datatype, uint64_t bits) {
    float single;
    double wide;
    if (datatype->size == sizeof(uint16_t))
        return from_narrow(narrow_format_of(datatype), (unsigned)bits);
    memcpy(&single, &bits, sizeof single);
    memcpy(&wide, &bits, sizeof wide);
    return datatype->size == sizeof single ? single : wide;
}

/* Reading. */

struct values_reader {
    struct lexer *lexer;
    const struct infer_tensor *tensor;
    struct string *raw;
    size_t max_size, count;
};

static bool fail_to_fit(struct lexer *lexer, const struct datatype *datatype) {
    return JSON_FAIL(lexer->error, "%.*s%s does not fit in %s", JSON_QUOTE(lexer_token(lexer)),
                     datatype->name);
}

/* Python writes these without quotes, and protobuf with them. */
static bool take_special(struct lexer *lexer, double *value) {
    static const struct {
        struct text quoted;
        double value;
    } specials[] = {{TEXT_INIT("\"NaN\""), NAN},
                    {TEXT_INIT("\"Infinity\""), INFINITY},
                    {TEXT_INIT("\"-Infinity\""), -INFINITY}};
    char next = lexer_peek(lexer);
    for (size_t i = 0; i < LENGTH(specials) && (next < '0' || next > '9'); i++) {
        struct text quoted = specials[i].quoted;
        *value = specials[i].value;
        if (lexer_take_word(lexer, quoted) ||
            lexer_take_word(lexer, (struct text){quoted.data + 1, quoted.length - 2}))
            return true;
    }
    return false;
}

static bool read_real(struct lexer *lexer, const struct datatype *datatype, uint64_t *bits) {
    double value;
    struct decimal decimal;
    if (take_special(lexer, &value)) {
        *bits = real_to_bits(datatype, value);
        return true;
    }
    if (!lexer_number(lexer, "a number", &decimal))
        return false;
    *bits = real_to_bits(datatype, decimal_to_real(&decimal, datatype->size == sizeof(float)));
    return isfinite(real_from_bits(datatype, *bits)) || fail_to_fit(lexer, datatype);
}

static bool read_bits(struct lexer *lexer, const struct datatype *datatype, uint64_t *bits) {
    if (datatype->kind == VALUE_REAL)
        return read_real(lexer, datatype, bits);
    if (datatype->kind == VALUE_BOOL)
        return (*bits = lexer_take_word(lexer, TEXT("true"))) ||
               lexer_take_word(lexer, TEXT("false")) ||
               lexer_fail_expecting(lexer, "true or false");
    struct decimal decimal;
    if (!lexer_number(lexer, "an integer", &decimal))
        return false;
    if (!decimal_is_whole(&decimal) || !decimal_to_magnitude(&decimal, bits) ||
        !datatype_holds(datatype, decimal.is_negative, *bits))
        return fail_to_fit(lexer, datatype);
    *bits = decimal.is_negative ? -*bits : *bits;
    return true;
}

static bool read_value(struct values_reader *reader) {
    const struct datatype *datatype = reader->tensor->datatype;
    uint64_t bits = 0;
    struct text bytes = {0};
    if (datatype->kind == VALUE_BYTES ? !lexer_string(reader->lexer, "a string", &bytes)
                                      : !read_bits(reader->lexer, datatype, &bits))
        return false;
    bits |= bytes.length;
    output_text(reader->raw, (struct text){(const char *)&bits,
                                           datatype->size ? datatype->size : INFER_LENGTH_SIZE});
    output_text(reader->raw, bytes);
    reader->count++;
    return true;
}

/* Nesting that disagrees with the shape is refused, since it may mean a transposed tensor. The
 * innermost arrays may be flattened. */
static bool read_array(struct values_reader *reader, size_t depth) {
    struct lexer *lexer = reader->lexer;
    const struct infer_tensor *tensor = reader->tensor;
    size_t length = 0, first_value = reader->count;
    if (!lexer_expect(lexer, '[', "an array"))
        return false;
    bool is_nested = lexer_peek(lexer) == '[';
    if (is_nested && depth + 1 >= tensor->rank)
        return JSON_FAIL(lexer->error, "the data is nested deeper than the shape %s",
                         infer_tensor_shape_name(tensor).text);
    for (; !lexer_take(lexer, ']'); length++)
        if ((length && !lexer_expect(lexer, ',', "a comma or ]")) ||
            !(is_nested ? read_array(reader, depth + 1) : read_value(reader)) ||
            !json_check_output(lexer->error, reader->raw, reader->raw->length, reader->max_size))
            return false;
    bool fits =
        is_nested ? length == (size_t)tensor->shape[depth]
                  : depth == 0 || reader->count - first_value == infer_tensor_count(tensor, depth);
    return fits ||
           JSON_FAIL(lexer->error, "an array of %zu at depth %zu does not match the shape %s",
                     length, depth + 1, infer_tensor_shape_name(tensor).text);
}

/* The service checks the total count, as it does for any raw values. */
bool values_from_json(struct lexer *lexer, const struct infer_tensor *tensor, size_t max_size,
                      struct string *raw) {
    return read_array(&(struct values_reader){lexer, tensor, raw, .max_size = max_size}, 0);
}

/* Writing. */

static void write_number(struct string *json, const struct datatype *datatype, uint64_t bits) {
    char *at = output_reserve(json, NUMBER_MAX_LENGTH + 1);
    if (!at)
        return;
    double real = datatype->kind == VALUE_REAL ? real_from_bits(datatype, bits) : 0;
    uint64_t sign = UINT64_C(1) << (8 * datatype->size - 1);
    if (datatype->kind == VALUE_BOOL)
        at = stpcpy(at, bits ? "true" : "false");
    else if (!isfinite(real))
        at = stpcpy(at, isnan(real) ? "\"NaN\"" : real > 0 ? "\"Infinity\"" : "\"-Infinity\"");
    else if (datatype->kind == VALUE_REAL)
        at = number_put_real(at, real, datatype->size < sizeof real);
    else if (datatype->kind == VALUE_SIGNED && bits & sign)
        at = number_put_unsigned(stpcpy(at, "-"), 2 * sign - bits);
    else
        at = number_put_unsigned(at, bits);
    output_commit(json, at);
}

bool values_to_json(struct json_error *error, const struct infer_tensor *tensor, size_t max_size,
                    struct string *json) {
    const struct datatype *datatype = tensor->datatype;
    output_byte(json, '[');
    for (struct text rest = tensor->values, element; rest.length;) {
        uint64_t bits = 0;
        if (rest.data != tensor->values.data)
            output_byte(json, ',');
        if (datatype->size && rest.length >= datatype->size) {
            memcpy(&bits, rest.data, datatype->size);
            rest = text_after(rest, datatype->size);
            write_number(json, datatype, bits);
        } else if (datatype->size || !infer_next_element(&rest, &element)) {
            return JSON_FAIL_AS(error, RPC_INTERNAL, "its values are cut short");
        } else if (text_is_utf8(element)) {
            string_add_json(json, element);
        } else {
            return JSON_FAIL(error, "it is not UTF-8, so JSON cannot carry it; ask for it with the "
                                    "parameter binary_data");
        }
        if (!json_check_output(error, json, json->length, max_size))
            return false;
    }
    output_byte(json, ']');
    return true;
}
