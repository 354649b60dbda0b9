/* Serves a JSON call over HTTP by making a gRPC call. A stream has one JSON value on each line, in
 * both directions, or is sent as server-sent events if Accept asks. The head of a streamed reply
 * waits up to a second for the first message, so that an early failure gets its own HTTP status. */
#pragma once

#include "rpc/codecs/codec.h"
#include "rpc/codecs/json/converter.h"

/* How the bodies of a call map to its messages. Zeroed, each message is one JSON value. */
struct body_mapping {
    /* As in json_options. The parameters are borrowed until the call is done. */
    uint32_t request_field, reply_field;
    struct text parameters;
    /* If set, these replace the conversion of JSON. `print_raw` writes a content type, a line feed,
     * and the bytes to send. */
    convert_fn *parse_raw, *print_raw;
    bool has_one_request; /* The whole body is one message, even for a streaming method. */
};

/* Implements codec.open. */
struct call *transcoder_new(const struct codec_settings *settings, struct loop *loop,
                            const struct request *request, struct caller *caller);
struct call *transcoder_new_mapped(const struct codec_settings *settings,
                                   const struct body_mapping *mapping, struct loop *loop,
                                   const struct request *request, struct caller *caller);
