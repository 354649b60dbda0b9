/* A failure as HTTP callers see it. */
#pragma once

#include "rpc/protobuf/pool.h"

/* Adds {"code":14,"message":"…"}, and "details" if the status has any. Their types are sought in
 * `types`, which may be NULL; one that is not found is shown as base64. */
void json_add_error(struct string *out, const struct status *status,
                    const struct proto_pool *types);

/* Adds :status, and the fields that say that the body is JSON. */
void json_add_head(struct headers *head, const struct status *status, struct text content_type);
