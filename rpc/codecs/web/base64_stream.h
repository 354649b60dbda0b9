/* Decodes the body of a gRPC-Web text request as it arrives. The body is a series of base64 texts,
 * each with its own padding, and may be broken into lines. */
#pragma once

#include "rpc/base/string.h"

/* A zeroed struct is at the start of a body. */
struct base64_stream {
    char group[4]; /* The characters of an incomplete group. */
    uint8_t length;
};

/* Both append to `out`, and return false if the body is not base64. */
MUST_USE bool base64_stream_read(struct base64_stream *stream, struct text text,
                                 struct string *out);
MUST_USE bool base64_stream_end(struct base64_stream *stream, struct string *out);
