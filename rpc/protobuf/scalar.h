/* The wire encoding of each field type. These are pure functions, which any thread may call.
 *
 * A decoded scalar is a uint64_t: a sign-extended integer, a bool as 0 or 1, or the bits of a float
 * or a double. The default value of every type is zero. */
#pragma once

#include "rpc/protobuf/descriptor.h"

enum scalar_kind { SCALAR_OTHER, SCALAR_SIGNED, SCALAR_UNSIGNED, SCALAR_REAL };

struct scalar_traits {
    const char *name;
    enum wire_type wire_type;
    enum scalar_kind kind; /* SCALAR_OTHER for bools and enums. */
    bool is_32_bit, is_zigzag;
};

extern const struct scalar_traits scalar_traits[PROTO_SINT64 + 1];

static inline bool scalar_is_packable(enum proto_type type) {
    enum wire_type wire_type = scalar_traits[type].wire_type;
    return wire_type != WIRE_BYTES && wire_type != WIRE_GROUP;
}

static inline uint64_t scalar_from_wire(enum proto_type type, uint64_t value) {
    const struct scalar_traits *traits = &scalar_traits[type];
    if (type == PROTO_BOOL)
        return value != 0;
    if (traits->is_32_bit)
        value = (uint32_t)value;
    if (traits->is_zigzag)
        return value >> 1 ^ -(value & 1);
    if (traits->is_32_bit && (traits->kind == SCALAR_SIGNED || type == PROTO_ENUM))
        return (uint64_t)(int64_t)(int32_t)value;
    return value;
}

/* Writes the value without a tag. */
static inline void scalar_write(struct string *out, enum proto_type type, uint64_t value) {
    if (scalar_traits[type].is_zigzag)
        value = value << 1 ^ -(value >> 63);
    wire_write_value(out, scalar_traits[type].wire_type, value);
}

/* `type` is PROTO_FLOAT or PROTO_DOUBLE. */
double scalar_to_real(enum proto_type type, uint64_t value);
uint64_t scalar_from_real(enum proto_type type, double real);

/* `type` is an integer type or PROTO_ENUM. Returns false if the number is out of its range. */
MUST_USE bool scalar_from_integer(enum proto_type type, bool is_negative, uint64_t magnitude,
                                  uint64_t *value);
