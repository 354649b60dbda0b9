/* Finds the frame heads in a peer's bytes, ahead of nghttp2. It checks nothing itself. */
#pragma once

#include "rpc/base/buffer.h"

enum { HTTP2_FRAME_HEAD_SIZE = 9 };

struct http2_scanner {
    size_t skip; /* Bytes before the next head: at first, those of a client's preface. */
    uint8_t head[HTTP2_FRAME_HEAD_SIZE];
    uint8_t head_length;

    /* Of the latest head. */
    uint8_t type, flags;
    int32_t stream_id;
};

/* Takes bytes from `input` up to the end of the next frame head. False if there are too few. */
static inline bool http2_scanner_next(struct http2_scanner *scanner, struct slice *input) {
    scanner->skip -= slice_take(input, scanner->skip).length;
    struct slice part = slice_take(input, HTTP2_FRAME_HEAD_SIZE - (size_t)scanner->head_length);
    if (part.length == HTTP2_FRAME_HEAD_SIZE) /* A copy of a constant size needs no call. */
        memcpy(scanner->head, part.data, HTTP2_FRAME_HEAD_SIZE);
    else
        memcpy(scanner->head + scanner->head_length, part.data, part.length);
    scanner->head_length += (uint8_t)part.length;
    if (scanner->head_length < HTTP2_FRAME_HEAD_SIZE)
        return false;
    const uint8_t *head = scanner->head;
    scanner->head_length = 0;
    scanner->skip = (size_t)(head[0] << 16 | head[1] << 8 | head[2]);
    scanner->type = head[3];
    scanner->flags = head[4];
    scanner->stream_id = (head[5] & 0x7f) << 24 | head[6] << 16 | head[7] << 8 | head[8];
    return true;
}
