/* Converts a gRPC reply to JSON, for the transcoder and for Gather. */
#pragma once

#include "rpc/protobuf/json.h"

/* Appends a method's reply as JSON. An invalid reply is the backend's error, so it is INTERNAL. */
MUST_USE static inline struct status json_from_reply(const struct proto_method *method,
                                                     struct text wire, struct json_options options,
                                                     struct string *out) {
    struct status status = protobuf_to_json(method->output, wire, options, out);
    if (status.code == RPC_OK)
        return status;
    struct status wrapped =
        status_new(status.code == RPC_INVALID_ARGUMENT ? RPC_INTERNAL : status.code,
                   "the reply of %.*s cannot be written as JSON: %s", TEXT_ARGS(method->path),
                   status_message(&status).data);
    status_fini(&status);
    return wrapped;
}
