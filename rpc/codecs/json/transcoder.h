/* A JSON call over HTTP, made of a gRPC call. A stream is one JSON value a line in each direction.
 * A stream's head waits a second for its first message, so that an early failure has its true HTTP
 * status. */
#pragma once

#include "rpc/codecs/codec.h"

/* Implements codec.open. */
struct call *transcoder_new(const struct codec_settings *settings, struct loop *loop,
                            const struct request *request, struct caller *caller);
