/* Serves a JSON call over HTTP by making a gRPC call. A stream has one JSON value on each line, in
 * both directions. The head of a streamed reply waits up to a second for the first message, so that
 * an early failure gets its own HTTP status. */
#pragma once

#include "rpc/codecs/codec.h"

/* Implements codec.open. */
struct call *transcoder_new(const struct codec_settings *settings, struct loop *loop,
                            const struct request *request, struct caller *caller);
