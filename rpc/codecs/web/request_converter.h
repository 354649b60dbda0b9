/* A gRPC call whose caller's messages are JSON, or are compressed, or both. It turns each into
 * plain protobuf for the call from settings->open. JSON callers also get their replies as JSON.
 *
 * That call starts only with a valid message, so an invalid one takes no slot and reaches no
 * backend. Unless the method takes a stream, it also waits for the end of the request. */
#pragma once

#include "rpc/codecs/web/translation.h"

/* Borrows `request`, which is a gRPC request. Returns NULL when memory runs out. */
struct call *request_converter_new(const struct codec_settings *settings, struct loop *loop,
                                   struct request *request, const struct message_format *format,
                                   struct caller *caller);
