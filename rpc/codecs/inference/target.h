/* What the path and headers of a request under /v2 ask for. */
#pragma once

#include "rpc/call/request.h"

/* The length of the JSON at the start of a body, if tensors follow it as bytes. */
#define INFERENCE_LENGTH_HEADER "inference-header-content-length"

enum inference_body { BODY_NONE, BODY_INFER, BODY_INDEX, BODY_PARAMETERS };

/* A row of the table of paths. */
struct inference_endpoint {
    const char *pattern;      /* After /v2. `%` is a model's name, and `#` an optional version. */
    struct text method;       /* The path of the gRPC method. */
    enum inference_body body; /* Only BODY_NONE goes with GET. */
    uint32_t reply_field;     /* As in json_options. */
    bool is_probe;            /* The reply is one boolean, and false has a failing HTTP status. */
};

/* A plain value, so that a conversion on another thread can have a copy. */
struct inference_target {
    const struct inference_endpoint *endpoint;
    size_t json_length; /* SIZE_MAX if the whole body is JSON. */
    bool is_compressed;
    size_t version_length, name_length;
    char version[24], name[256];
};

/* Fails, with the HTTP status to send, if the request is not one that the protocol has. */
MUST_USE struct status inference_target_read(const struct request *request,
                                             struct inference_target *out);
