/* What a fan-out to plain HTTP backends does with headers and HTTP statuses. */
#pragma once

#include "rpc/call/request.h"
#include "rpc/fanout/member.h"

/* For a request whose replies will be merged: asks for whole, uncompressed bodies. Returns false
 * when memory runs out. */
MUST_USE bool http_ask_for_plain_bodies(struct request *request);

/* True if the page must be read from the request's body. Many servers parse JSON whatever its type,
 * and curl sends JSON as a form. A real form counts too, so that it is refused as malformed: it may
 * hold a page that the gateway cannot rewrite. */
bool http_has_json_body(const struct request *request, const struct buffer *body);

/* Completes `head` if the reply had nothing else, and fails a member whose status is not 2xx. Puts
 * any coverage from the head into the member's status, where a gRPC reply has it. */
void http_check_reply(struct member *member, struct headers *head, const struct buffer *body,
                      const char *label);

/* Makes one member's head the head of the fan-out's reply, and appends `metadata`. */
void http_finish_head(struct headers *head, bool is_merged, size_t length,
                      const struct headers *metadata);
