#include "rpc/protobuf/scalar.h"

const struct scalar_traits scalar_traits[PROTO_SINT64 + 1] = {
    [PROTO_DOUBLE] = {"double", WIRE_FIXED64, .kind = SCALAR_REAL},
    [PROTO_FLOAT] = {"float", WIRE_FIXED32, SCALAR_REAL, .is_32_bit = true},
    [PROTO_INT32] = {"int32", WIRE_VARINT, SCALAR_SIGNED, .is_32_bit = true},
    [PROTO_INT64] = {"int64", WIRE_VARINT, .kind = SCALAR_SIGNED},
    [PROTO_UINT32] = {"uint32", WIRE_VARINT, SCALAR_UNSIGNED, .is_32_bit = true},
    [PROTO_UINT64] = {"uint64", WIRE_VARINT, .kind = SCALAR_UNSIGNED},
    [PROTO_SINT32] = {"sint32", WIRE_VARINT, SCALAR_SIGNED, .is_32_bit = true, .is_zigzag = true},
    [PROTO_SINT64] = {"sint64", WIRE_VARINT, SCALAR_SIGNED, .is_zigzag = true},
    [PROTO_FIXED32] = {"fixed32", WIRE_FIXED32, SCALAR_UNSIGNED, .is_32_bit = true},
    [PROTO_FIXED64] = {"fixed64", WIRE_FIXED64, .kind = SCALAR_UNSIGNED},
    [PROTO_SFIXED32] = {"sfixed32", WIRE_FIXED32, SCALAR_SIGNED, .is_32_bit = true},
    [PROTO_SFIXED64] = {"sfixed64", WIRE_FIXED64, .kind = SCALAR_SIGNED},
    [PROTO_BOOL] = {"bool", .wire_type = WIRE_VARINT},
    [PROTO_ENUM] = {"enum", WIRE_VARINT, .is_32_bit = true},
    [PROTO_STRING] = {"string", .wire_type = WIRE_BYTES},
    [PROTO_BYTES] = {"bytes", .wire_type = WIRE_BYTES},
    [PROTO_MESSAGE] = {"message", .wire_type = WIRE_BYTES},
    [PROTO_GROUP] = {"group", .wire_type = WIRE_GROUP},
};

union float_bits {
    uint32_t bits;
    float real;
};

union double_bits {
    uint64_t bits;
    double real;
};

double scalar_to_real(enum proto_type type, uint64_t value) {
    if (type == PROTO_FLOAT)
        return (union float_bits){.bits = (uint32_t)value}.real;
    return (union double_bits){.bits = value}.real;
}

uint64_t scalar_from_real(enum proto_type type, double real) {
    if (type == PROTO_FLOAT)
        return (union float_bits){.real = (float)real}.bits;
    return (union double_bits){.real = real}.bits;
}

bool scalar_from_integer(enum proto_type type, bool is_negative, uint64_t magnitude,
                         uint64_t *value) {
    uint64_t max = scalar_traits[type].is_32_bit ? UINT32_MAX : UINT64_MAX;
    if (scalar_traits[type].kind != SCALAR_UNSIGNED)
        max = max / 2 + is_negative;
    else if (is_negative)
        max = 0;
    *value = is_negative ? -magnitude : magnitude;
    return magnitude <= max;
}
