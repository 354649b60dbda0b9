#include "rpc/protobuf/json/number.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* digits × 10^exponent. */
struct shortest {
    uint64_t digits;
    int exponent;
};

char *number_put_unsigned(char *at, uint64_t value) {
    size_t length = 1;
    for (uint64_t power = 10; length < NUMBER_TEXT_SIZE && value >= power; power *= 10)
        length++;
    char *end = at + length;
    for (; length >= 2; value /= 100) {
        unsigned pair = (unsigned)(value % 100);
        at[--length] = (char)('0' + pair % 10);
        at[--length] = (char)('0' + pair / 10);
    }
    if (length)
        *at = (char)('0' + value);
    return end;
}

struct scaled {
    uint64_t floor;
    bool is_exact;
};

/* Returns value × factor × 2^shift. */
static struct scaled scale(uint64_t value, uint64_t factor, int shift) {
    CHECK(shift > -64 && shift < 64);
    uint128 product = (uint128)value * factor;
    if (shift >= 0)
        return (struct scaled){(uint64_t)(product << shift), true};
    uint128 floor = product >> -shift;
    return (struct scaled){(uint64_t)floor, floor << -shift == product};
}

/* Scales the interval of numbers that read back as `value` to a range of integers, then drops
 * digits while the range still contains an integer. Returns false if 128 bits are too few to do
 * that exactly, which for a double is outside about 1e-10 to 1e17. */
static bool shorten_exactly(double value, int precision, struct shortest *out) {
    int exponent;
    uint64_t lowest = UINT64_C(1) << (precision - 1);
    uint64_t mantissa = (uint64_t)(frexp(value, &exponent) * 2 * (double)lowest);
    exponent -= precision;
    /* Enough places to set neighbouring values more than 10 apart. 1233/4096 is log10(2). */
    int places = 2 + (exponent < 0 ? -exponent * 1233 / 4096 : 0);
    if (places > MAX_POWER_OF_FIVE || exponent + precision > 56)
        return false;
    uint64_t factor = 1;
    for (int i = 0; i < places; i++)
        factor *= 5;

    /* The unit is a quarter of an ULP, because the ULP below a power of two is half as large. */
    int shift = exponent + places - 2;
    struct scaled below = scale(4 * mantissa - (mantissa == lowest ? 1 : 2), factor, shift);
    struct scaled above = scale(4 * mantissa + 2, factor, shift);
    struct scaled twice = scale(8 * mantissa, factor, shift);
    bool wins_ties = mantissa % 2 == 0;
    uint64_t low = below.floor + !(below.is_exact && wins_ties);
    uint64_t high = above.floor - (above.is_exact && !wins_ties);
    uint64_t unit = 1;
    for (; (low + 9) / 10 <= high / 10; unit *= 10, places--) {
        low = (low + 9) / 10;
        high /= 10;
    }

    uint64_t nearest = twice.floor / 2 / unit, excess = twice.floor - 2 * nearest * unit;
    nearest += excess > unit || (excess == unit && (!twice.is_exact || nearest % 2));
    *out = (struct shortest){nearest < low ? low : nearest > high ? high : nearest, -places};
    return true;
}

static bool reads_back(struct shortest candidate, double value, bool is_float) {
    char text[2 * NUMBER_MAX_LENGTH];
    snprintf(text, sizeof text, "%" PRIu64 "e%d", candidate.digits, candidate.exponent);
    return (is_float ? strtof(text, NULL) : strtod(text, NULL)) == value;
}

static struct shortest round_to_digits(double value, int count) {
    char text[2 * NUMBER_MAX_LENGTH], *at = text;
    snprintf(text, sizeof text, "%.*e", count - 1, value);
    uint64_t digits = 0;
    for (; *at != 'e'; at++)
        if (*at >= '0' && *at <= '9')
            digits = digits * 10 + (uint64_t)(*at - '0');
    return (struct shortest){digits, (int)strtol(at + 1, NULL, 10) - (count - 1)};
}

static struct shortest shorten_by_trial(double value, bool is_float) {
    /* Start at the digit count that the bits guarantee. A shorter form shows as trailing zeros. */
    int fraction_bits = ilogb(value) - ilogb(is_float ? FLT_TRUE_MIN : DBL_TRUE_MIN);
    int guaranteed = fraction_bits * 1233 / 4096, limit = is_float ? FLT_DIG : DBL_DIG;
    for (int count = guaranteed < 1 ? 1 : guaranteed < limit ? guaranteed : limit;; count++) {
        struct shortest candidate = round_to_digits(value, count);
        /* A power of two has a wider interval above it, so also try the next candidate up. */
        for (int tries = 0; tries < 2; tries++, candidate.digits++) {
            if (!reads_back(candidate, value, is_float))
                continue;
            for (; candidate.digits % 10 == 0; candidate.digits /= 10)
                candidate.exponent++;
            return candidate;
        }
    }
}

static char *put_zeros(char *at, int count) {
    while (count-- > 0)
        *at++ = '0';
    return at;
}

/* Stores the digits, with a decimal point after the first `point` of them if any follow. */
static char *put_with_point(char *at, const char *digits, int count, int point) {
    for (int i = 0; i < count; i++) {
        if (i == point)
            *at++ = '.';
        *at++ = digits[i];
    }
    return at;
}

char *number_put_real(char *at, double value, bool is_float) {
    if (value == 0) /* Many parsers would take "-0" for an integer, and lose the sign. */
        return signbit(value) ? mempcpy(at, "-0.0", 4) : put_zeros(at, 1);
    if (value < 0)
        *at++ = '-';
    struct shortest shortest;
    if (!shorten_exactly(fabs(value), is_float ? FLT_MANT_DIG : DBL_MANT_DIG, &shortest))
        shortest = shorten_by_trial(fabs(value), is_float);

    /* The layout matches JavaScript's. */
    char digits[NUMBER_MAX_LENGTH] = "";
    int count = (int)(number_put_unsigned(digits, shortest.digits) - digits);
    int point = count + shortest.exponent;
    if (point > 0 && point <= 21)
        return put_zeros(put_with_point(at, digits, count, point), shortest.exponent);
    if (point <= 0 && point > -6)
        return mempcpy(put_zeros(mempcpy(at, "0.", 2), -point), digits, (size_t)count);
    at = put_with_point(at, digits, count, 1);
    *at++ = 'e';
    *at++ = point > 0 ? '+' : '-';
    return number_put_unsigned(at, (uint64_t)abs(point - 1));
}
