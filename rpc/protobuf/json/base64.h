/* Base64 (RFC 4648), the JSON form of a bytes field. Both directions append to `out`. */
#pragma once

#include "rpc/base/string.h"

static inline size_t base64_encoded_length(size_t length) {
    return (length + 2) / 3 * 4;
}

/* Writes the standard alphabet, with padding. */
void base64_encode(struct string *out, struct text bytes);

/* Reads the standard or URL-safe alphabet, padded or not. Returns false if `text` is malformed. */
MUST_USE bool base64_decode(struct string *out, struct text text);
