/* Converts a Gather's JSON requests and results, which travel as google.protobuf.Value. It uses
 * rpc/codecs/json/converter.h, so a large conversion does not block other calls. */
#pragma once

#include "gateway/routing/route_call.h"
#include "gateway/routing/typed_call.h"

/* The request conversions of one Gather. Calls with the same Value and request type share a
 * conversion. Set `message_size`, and zero the rest. */
struct gather_json {
    size_t message_size;

    size_t converted; /* Total bytes. It is limited, as `defaults` can multiply a small request. */
    struct list conversions;
};

/* Call this after the calls have completed, and before request_fini on their requests. */
void gather_json_fini(struct gather_json *self);

/* For a typed_open_fn that got a method: opens a call of that method, whose reply message is a
 * Value. Nothing needs to be sent to the call. Its request is the Value in `value`, which must
 * outlive `self`, or the empty message if `value` has no data. */
struct call *gather_json_call_new(struct gather_json *self, const struct typed_context *context,
                                  struct slice value, struct caller *caller);
