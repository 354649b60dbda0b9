/* Converts between HTTP bodies that are not JSON and messages. Each conversion is a convert_fn, and
 * `options.field` says which field holds the google.api.HttpBody, if the message is not one. */
#pragma once

#include "rpc/protobuf/json.h"

bool is_http_body(const struct proto_message *type);

/* Wraps a request's body. Its content type must be among `options.parameters`. */
MUST_USE struct status http_body_parse(const struct proto_method *method, struct text body,
                                       struct json_options options, struct string *wire);
/* For a binding with no body: makes the request from `options.parameters` alone. */
MUST_USE struct status http_body_parse_none(const struct proto_method *method, struct text body,
                                            struct json_options options, struct string *wire);
/* Implements body_mapping.print_raw. */
MUST_USE struct status http_body_print(const struct proto_method *method, struct text wire,
                                       struct json_options options, struct string *out);
