/* Gather's calls and results as JSON, which travels in google.protobuf.Value. Both are converted by
 * rpc/codecs/json/converter.h, so a large one holds up no other call. */
#pragma once

#include "gateway/routing/route_call.h"
#include "gateway/routing/typed_call.h"

/* One Gather's conversions of requests. Calls that have the same Value and type share one. Set the
 * first field, and zero the rest. */
struct gather_json {
    size_t message_size;

    size_t converted; /* Bytes so far, since the defaults can multiply a small request. */
    struct list conversions;
};

/* Once its calls have completed, and before their requests are finished. */
void gather_json_fini(struct gather_json *self);

/* For a typed_open_fn whose method is known: a call of that method, whose reply message is a Value.
 * It needs nothing sent to it. Its request is the Value in `value`, which must outlive `self`; or
 * the empty message, if `value` has no data. */
struct call *gather_json_call_new(struct gather_json *self, const struct typed_context *context,
                                  struct slice value, struct caller *caller);
