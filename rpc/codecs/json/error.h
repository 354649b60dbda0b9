/* Writes statuses and reply heads for JSON and plain HTTP callers. */
#pragma once

#include "rpc/codecs/codec.h"
#include "rpc/protobuf/json.h"

/* Appends the "details" member for `encoded`, the value of a GRPC_DETAILS_HEADER. A detail whose
 * type is not in `options.any_types` is written as base64. The only failure is CANCELLED, when
 * `options.progress` stops the work. */
MUST_USE struct status json_add_details(struct string *out, struct text encoded,
                                        struct json_options options);
/* Appends {"code":14,"message":"…"}. `details` is the output of json_add_details. If it is absent,
 * the status's details are all written as base64. */
void json_add_error(struct string *out, const struct status *status, struct text details);

/* Adds :status and the content type. A 429 also gets Retry-After, unless the trailers have it. */
void json_add_head(struct headers *head, const struct status *status, struct text content_type);
/* Copies the application's metadata from a gRPC reply, without the protocol's own headers. */
void json_add_metadata(struct headers *out, const struct headers *from);

/* Like json_write_end, for a protocol with its own form of error. Takes ownership of `body`. */
void json_write_end_with(struct response_end *end, const struct request *request,
                         const struct status *status, bool has_head, struct string body);
/* Implements codec.write_end. */
void json_write_end(struct response_end *end, const struct request *request,
                    const struct status *status, bool has_head);
