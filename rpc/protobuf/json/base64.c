#include "rpc/protobuf/json/base64.h"

#include "rpc/protobuf/output.h"

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void base64_encode(struct string *out, struct text bytes) {
    char *at = output_reserve(out, base64_encoded_length(bytes.length));
    if (!at)
        return;
    const uint8_t *in = (const uint8_t *)bytes.data;
    for (size_t i = 0; i < bytes.length; i += 3) {
        size_t left = bytes.length - i;
        int group = in[i] << 16 | (left > 1 ? in[i + 1] << 8 : 0) | (left > 2 ? in[i + 2] : 0);
        *at++ = alphabet[group >> 18];
        *at++ = alphabet[group >> 12 & 63];
        *at++ = (char)(left > 1 ? alphabet[group >> 6 & 63] : '=');
        *at++ = (char)(left > 2 ? alphabet[group & 63] : '=');
    }
    output_commit(out, at);
}

/* Each character's value plus one. Zero marks an invalid character. */
// clang-format off
static const uint8_t ordinals[256] = {
    ['A'] =  1,  2,  3,  4,  5,  6,  7,  8,  9, 10, 11, 12, 13,
            14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26,
    ['a'] = 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39,
            40, 41, 42, 43, 44, 45, 46, 47, 48, 49, 50, 51, 52,
    ['0'] = 53, 54, 55, 56, 57, 58, 59, 60, 61, 62,
    ['+'] = 63, ['-'] = 63, ['/'] = 64, ['_'] = 64,
};
// clang-format on

bool base64_decode(struct string *out, struct text text) {
    if (text.length && text.length % 4 == 0 && text.data[text.length - 1] == '=')
        text.length -= text.data[text.length - 2] == '=' ? 2 : 1;
    char *at = output_reserve(out, text.length / 4 * 3 + 2);
    if (!at)
        return true; /* `out` has recorded the failed allocation. */
    bool is_valid = text.length % 4 != 1;
    unsigned bits = 0;
    for (size_t i = 0; i < text.length; i++) {
        unsigned ordinal = ordinals[(uint8_t)text.data[i]];
        is_valid &= ordinal != 0;
        bits = bits << 6 | (ordinal - 1);
        if (i % 4)
            *at++ = (char)(bits >> (6 - 2 * (i % 4)));
    }
    output_commit(out, at);
    return is_valid;
}
