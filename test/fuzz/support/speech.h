/* A client's side of both protocols: writing a sound request, and judging what came back. */
#pragma once

#include "test/fuzz/support/fuzz.h"

/* A whole HTTP/2 connection's worth: one gRPC call, with one message. */
void speech_add_grpc(struct string *out, struct text path, struct text message);
/* An HTTP/1.1 POST of JSON. */
void speech_add_post(struct string *out, struct text path, struct text body);

/* Requires that all the gateway said on a connection is legal HTTP/2 or HTTP/1.1; and, if it was
 * asked by speech_add_grpc, that it gave a gRPC status. Returns how many replies ended. */
size_t speech_check_replies(struct text heard, bool is_grpc_call);
