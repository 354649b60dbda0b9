#include "rpc/trace/context.h"

/* The offsets of the fields in VERSION-TRACE_ID-SPAN_ID-FLAGS. */
enum { TRACE_ID_AT = 3, SPAN_ID_AT = 36, FLAGS_AT = 53 };
enum { FORBIDDEN_VERSION = 0xff };

/* Only lower case is valid. */
static bool read_hex(const char *digits, uint8_t *out, size_t size) {
    enum { VALID = 0x10 };
    static const uint8_t values[256] = {['0'] = VALID, 0x11, 0x12, 0x13, 0x14,         0x15,
                                        0x16,          0x17, 0x18, 0x19, ['a'] = 0x1a, 0x1b,
                                        0x1c,          0x1d, 0x1e, 0x1f};
    unsigned all = VALID;
    for (size_t i = 0; i < size; i++) {
        unsigned high = values[(uint8_t)digits[2 * i]], low = values[(uint8_t)digits[2 * i + 1]];
        all &= high & low;
        out[i] = (uint8_t)(high << 4 | (low & 0xf));
    }
    return all;
}

static bool read_id(const char *digits, uint8_t *out, size_t size) {
    static const uint8_t zeros[TRACE_ID_SIZE];
    return digits[-1] == '-' && read_hex(digits, out, size) && memcmp(out, zeros, size) != 0;
}

bool trace_context_parse(struct text value, struct trace_context *out) {
    uint8_t version;
    if (value.length < TRACEPARENT_SIZE || !read_hex(value.data, &version, 1) ||
        version == FORBIDDEN_VERSION)
        return false;
    if (value.length > TRACEPARENT_SIZE && (version == 0 || value.data[TRACEPARENT_SIZE] != '-'))
        return false;
    if (value.data[FLAGS_AT - 1] != '-' || !read_hex(value.data + FLAGS_AT, &out->flags, 1))
        return false;
    out->flags &= TRACE_SAMPLED | TRACE_RANDOM_ID;
    return read_id(value.data + TRACE_ID_AT, out->trace_id, TRACE_ID_SIZE) &&
           read_id(value.data + SPAN_ID_AT, out->span_id, SPAN_ID_SIZE);
}

static void write_field(char *at, const uint8_t *bytes, size_t size) {
    static const char digits[] = "0123456789abcdef";
    at[-1] = '-';
    for (size_t i = 0; i < size; i++) {
        *at++ = digits[bytes[i] >> 4];
        *at++ = digits[bytes[i] & 0xf];
    }
}

struct text trace_context_format(const struct trace_context *context,
                                 char storage[TRACEPARENT_SIZE]) {
    storage[0] = storage[1] = '0';
    write_field(storage + TRACE_ID_AT, context->trace_id, TRACE_ID_SIZE);
    write_field(storage + SPAN_ID_AT, context->span_id, SPAN_ID_SIZE);
    write_field(storage + FLAGS_AT, &context->flags, 1);
    return (struct text){storage, TRACEPARENT_SIZE};
}
