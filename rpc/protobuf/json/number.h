/* Reads and writes JSON numbers exactly, in any locale and without allocating. These are pure
 * functions, which any thread may call. */
#pragma once

#include "rpc/base/text.h"

enum { MAX_POWER_OF_FIVE = 27 }; /* The highest that fits in 64 bits. */

/* A number as it was written, and its value: digits × 10^exponent. */
struct decimal {
    struct text mantissa; /* Borrowed: the digits and the point, without the sign. */
    uint64_t digits;      /* No trailing zeros. Meaningless if `is_long`. */
    int64_t exponent;
    bool is_negative;
    bool is_long; /* There are more significant digits than 64 bits hold. */
};

/* Reads the number that `text` starts with. Returns its length, or zero if it is malformed. */
MUST_USE size_t decimal_read(struct text text, struct decimal *decimal);

static inline bool decimal_is_whole(const struct decimal *decimal) {
    return decimal->exponent >= 0;
}

/* `decimal` must be whole. Returns false if its magnitude needs more than 64 bits. */
MUST_USE bool decimal_to_magnitude(const struct decimal *decimal, uint64_t *magnitude);

/* Returns the nearest double, or float if `is_float`. Returns infinity on overflow. */
double decimal_to_real(const struct decimal *decimal, bool is_float);

enum { NUMBER_MAX_LENGTH = 32 };

/* These store at most NUMBER_MAX_LENGTH characters, and return their end. */
char *number_put_unsigned(char *at, uint64_t value);
/* Writes the fewest digits that read back as `value`, which must be finite. */
char *number_put_real(char *at, double value, bool is_float);
