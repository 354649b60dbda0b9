/* Converts the bodies of the protocol's HTTP form to and from its gRPC messages. Each function is a
 * convert_fn, so any thread may call it. */
#pragma once

#include "rpc/codecs/inference/target.h"
#include "rpc/codecs/json/converter.h"

/* `options.parameters` holds a struct inference_target. In the ModelInferRequest, exactly the
 * outputs that the caller wants as bytes have parameters. If it names no outputs, the request's own
 * parameters stand for all of them. */
convert_fn inference_request_from_http;

/* Appends what inference_reply_to_http needs to know of such a ModelInferRequest. */
void inference_keep_choices(struct text request, struct string *choices);

/* `options.parameters` holds those choices. The output is a size_t, and then the body. The size_t
 * is the length of the JSON if bytes follow that, and otherwise zero. */
convert_fn inference_reply_to_http;
