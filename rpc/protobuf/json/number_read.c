#include "rpc/protobuf/json/number.h"

#include <math.h>
#include <stdlib.h>

/* A point halfway between two doubles has at most 767 significant digits. */
enum { MAX_SIGNIFICANT_DIGITS = 768 };

static bool is_digit_at(struct text text, size_t i) {
    return i < text.length && text.data[i] >= '0' && text.data[i] <= '9';
}

/* Adds a run of digits. Zeros are only counted, until a later digit shows they are not trailing. */
static inline size_t read_digits(struct text text, size_t i, struct decimal *decimal,
                                 int64_t *zeros) {
    uint64_t digits = decimal->digits;
    bool is_long = decimal->is_long;
    for (; is_digit_at(text, i); i++) {
        ++*zeros;
        if (text.data[i] == '0')
            continue;
        for (; *zeros; --*zeros)
            is_long |= __builtin_mul_overflow(digits, 10U, &digits);
        is_long |= __builtin_add_overflow(digits, (unsigned)(text.data[i] - '0'), &digits);
    }
    decimal->digits = digits;
    decimal->is_long = is_long;
    return i;
}

/* Returns where the exponent ends, or zero if it has no digits. */
static size_t read_exponent(struct text text, size_t i, int64_t *exponent) {
    bool is_negative = i < text.length && text.data[i] == '-';
    i += is_negative || (i < text.length && text.data[i] == '+');
    if (!is_digit_at(text, i))
        return 0;
    int64_t value = 0;
    for (; is_digit_at(text, i); i++)
        if (value < INT64_C(1) << 48) /* No run of digits could offset a larger exponent. */
            value = value * 10 + (text.data[i] - '0');
    *exponent += is_negative ? -value : value;
    return i;
}

size_t decimal_read(struct text text, struct decimal *decimal) {
    *decimal = (struct decimal){.is_negative = text.length && text.data[0] == '-'};
    size_t start = decimal->is_negative;
    int64_t zeros = 0;
    if (!is_digit_at(text, start) || (text.data[start] == '0' && is_digit_at(text, start + 1)))
        return 0;
    size_t end = read_digits(text, start, decimal, &zeros);
    if (end < text.length && text.data[end] == '.') {
        size_t fraction = end + 1;
        end = read_digits(text, fraction, decimal, &zeros);
        if (end == fraction)
            return 0;
        decimal->exponent = -(int64_t)(end - fraction);
    }
    decimal->exponent += zeros;
    decimal->mantissa = (struct text){text.data + start, end - start};
    if (end < text.length && (text.data[end] | 0x20) == 'e')
        end = read_exponent(text, end + 1, &decimal->exponent);
    if (!decimal->digits && !decimal->is_long)
        decimal->exponent = 0;
    return end;
}

bool decimal_to_magnitude(const struct decimal *decimal, uint64_t *magnitude) {
    *magnitude = decimal->digits;
    if (decimal->is_long)
        return false;
    for (int64_t i = 0; i < decimal->exponent; i++)
        if (__builtin_mul_overflow(*magnitude, 10U, magnitude))
            return false;
    return true;
}

static double round_integer(uint64_t value, bool is_float) {
    return is_float ? (double)(float)value : (double)value;
}

/* Returns digits / 10^places. The quotient has at least 63 bits, and its lowest bit records any
 * remainder, so it rounds as the exact value would. */
static double divide(uint64_t digits, int places, bool is_float) {
    uint64_t divisor = 1;
    for (int i = 0; i < places; i++)
        divisor *= 5;
    int digits_shift = __builtin_clzll(digits), divisor_shift = __builtin_clzll(divisor);
    uint128 dividend = (uint128)(digits << digits_shift) << 63;
    divisor <<= divisor_shift;
    uint64_t quotient = (uint64_t)(dividend / divisor);
    quotient |= (uint128)quotient * divisor != dividend;
    return ldexp(round_integer(quotient, is_float), divisor_shift - digits_shift - 63 - places);
}

/* Gives strtod a copy of bounded length, with no decimal point so that locale does not matter. */
static double convert_slowly(const struct decimal *decimal, bool is_float) {
    char copy[MAX_SIGNIFICANT_DIGITS + 2 * NUMBER_MAX_LENGTH];
    struct text mantissa = decimal->mantissa;
    while (mantissa.data[mantissa.length - 1] == '0' || mantissa.data[mantissa.length - 1] == '.')
        mantissa.length--;
    int64_t exponent = decimal->exponent;
    size_t length = 0;
    for (size_t i = 0; i < mantissa.length; i++) {
        char c = mantissa.data[i];
        if (c == '.' || (c == '0' && length == 0))
            continue;
        if (length <= MAX_SIGNIFICANT_DIGITS) {
            copy[length++] = c;
        } else {
            copy[MAX_SIGNIFICANT_DIGITS] = '1'; /* The remaining digits matter only as nonzero. */
            exponent++;
        }
    }
    copy[length++] = 'e';
    copy[length++] = exponent < 0 ? '-' : '+';
    *number_put_unsigned(copy + length, (uint64_t)llabs(exponent)) = '\0';
    return is_float ? strtof(copy, NULL) : strtod(copy, NULL);
}

double decimal_to_real(const struct decimal *decimal, bool is_float) {
    uint64_t whole;
    double real;
    if (decimal_is_whole(decimal) && decimal_to_magnitude(decimal, &whole))
        real = round_integer(whole, is_float);
    else if (!decimal->is_long && decimal->exponent < 0 && decimal->exponent >= -MAX_POWER_OF_FIVE)
        real = divide(decimal->digits, (int)-decimal->exponent, is_float);
    else
        real = convert_slowly(decimal, is_float);
    return decimal->is_negative ? -real : real;
}
