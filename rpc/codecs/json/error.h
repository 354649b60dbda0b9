/* A failure as HTTP callers see it. */
#pragma once

#include "rpc/protobuf/json.h"

/* Adds {"code":14,"message":"…"}, and "details" if the status has any. Their types are sought in
 * `types`, which may be NULL; one that is not found is shown as base64. */
void json_add_error(struct string *out, const struct status *status,
                    const struct proto_pool *types);

/* The same in two parts, for a caller that converts the details elsewhere. `encoded` is the value
 * of the status's GRPC_DETAILS_HEADER, and types are sought in `options.any_types`. The only
 * failure is CANCELLED, by `options.progress`. With absent `details`, all are shown as base64. */
MUST_USE struct status json_add_details(struct string *out, struct text encoded,
                                        struct json_options options);
void json_add_error_with(struct string *out, const struct status *status, struct text details);

/* Adds :status, and the fields that say that the body is JSON. A 429 also gets Retry-After, unless
 * the status's trailers have it. */
void json_add_head(struct headers *head, const struct status *status, struct text content_type);
