/* Serves a gRPC-Web call or a Connect stream. Both frame their messages as gRPC does, and send the
 * final status in one more frame, so messages pass through without being read.
 *
 * The gRPC call starts once the request's first message, or all of a short request, has been found
 * to be well framed. Bad input then reaches no backend. */
#pragma once

#include "rpc/codecs/web/translation.h"

/* What the two protocols write differently. */
struct envelope_protocol {
    struct text encoding_header; /* Names the messages' compression, in both directions. */
    /* Appends the last frame, with its prefix. The status may be relayed. */
    void (*add_last_frame)(struct string *out, const struct status *status);
    struct text plain_success; /* The last frame of a success with no metadata. */
};

/* Initializes a reply's head that owns no memory. */
#define CONSTANT_HEAD(content_type)                                \
    {                                                              \
        .count = 2, .fields = (struct header[]) {                  \
            {TEXT_INIT(":status"), TEXT_INIT("200")}, {            \
                TEXT_INIT("content-type"), TEXT_INIT(content_type) \
            }                                                      \
        }                                                          \
    }

struct envelope_format {
    const struct envelope_protocol *protocol;
    struct message_format messages;
    const struct headers *head; /* The reply's :status and content type. A constant. */
    bool is_request_base64;     /* The client's own bytes then do not show where messages end. */
};

/* For codec.check. Checks the method and the compression. */
MUST_USE struct status envelope_check(const struct request *request,
                                      const struct envelope_protocol *protocol);

/* For codec.open. A call that fails before the reply's head leaves its status to codec.write_end.
 */
struct call *envelope_call_new(const struct codec_settings *settings, struct loop *loop,
                               const struct request *request, const struct envelope_format *format,
                               struct caller *caller);

/* A frame is written as envelope_begin, its contents, and envelope_end with the returned mark. */
size_t envelope_begin(struct string *out);
void envelope_end(struct string *out, size_t mark, uint8_t flags);
