/* What the Connect protocol's unary calls and streams share. */
#pragma once

#include "rpc/codecs/codec.h"

/* Checks Connect-Protocol-Version and Connect-Timeout-Ms. */
MUST_USE struct status connect_check_headers(const struct request *request);
/* Implements codec.timeout_ns. */
int64_t connect_timeout_ns(const struct request *request);

/* Appends {"code":"unavailable","message":"…","details":[…]}. `status` must be a failure. */
void connect_add_error(struct string *out, const struct status *status);

/* Implements codec.write_end for a unary call. The status's trailers become headers. */
void connect_write_error(struct response_end *end, const struct request *request,
                         const struct status *status, bool has_head);
