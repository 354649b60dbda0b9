/* Converts a tensor's values between JSON and the protocol's raw form. Any thread may use these. */
#pragma once

#include "rpc/grpc/inference.h"
#include "rpc/protobuf/json/lexer.h"

/* Reads an array, which is flat or nested by the tensor's shape, and appends its values to `raw`.
 * Fails as the lexer does, also if `raw` would exceed `max_size`. */
MUST_USE bool values_from_json(struct lexer *lexer, const struct infer_tensor *tensor,
                               size_t max_size, struct string *raw);

/* Appends the values as a flat array. JSON has no NaN or infinity, so those become strings. */
MUST_USE bool values_to_json(struct json_error *error, const struct infer_tensor *tensor,
                             size_t max_size, struct string *json);
