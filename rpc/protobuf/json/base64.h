/* Base64 (RFC 4648), as JSON holds a bytes field. Both functions append to `out`. */
#pragma once

#include "rpc/base/string.h"

static inline size_t base64_encoded_length(size_t length) {
    return (length + 2) / 3 * 4;
}

/* In the standard alphabet, padded. */
void base64_encode(struct string *out, struct text bytes);

/* From the standard or the URL-safe alphabet, padded or not. False if it is malformed. */
MUST_USE bool base64_decode(struct string *out, struct text text);
