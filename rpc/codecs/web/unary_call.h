/* Serves a unary Connect call, whose request and reply are each one message with no frame.
 *
 * A request with a content-length passes through as it arrives. The reply is held, because its HTTP
 * status and its trailers go in the head. */
#pragma once

#include "rpc/codecs/web/translation.h"

struct unary_format {
    struct message_format messages;
    struct text query_message; /* The message of a GET, which is copied. Absent for a POST. */
};

/* For codec.open. A call that fails leaves its status to codec.write_end. */
struct call *unary_call_new(const struct codec_settings *settings, struct loop *loop,
                            const struct request *request, const struct unary_format *format,
                            struct caller *caller);
