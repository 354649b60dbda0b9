/* The protocols that callers speak. A codec recognises its requests, converts them to gRPC for a
 * gRPC destination, and writes the gateway's own errors in its form. Routing, fan-out, slots and
 * retries see only gRPC. To add a codec, write one file and add its row to table.c. */
#pragma once

#include "rpc/call/call.h"
#include "rpc/call/request.h"
#include "rpc/loop/offload.h"
#include "rpc/protobuf/json.h"
#include "rpc/protobuf/schema.h"

/* The arguments of codec.open. The struct is valid only during that call. */
struct codec_settings {
    const struct proto_method *method; /* Outlives the call. NULL if it is not needed. */
    struct schema *schema;             /* Owns `method`. */
    struct offload *offload;           /* For converting large messages. */
    size_t message_size;
    struct json_style json; /* For the codec's converters. */
    bool has_many_replies;  /* True if a fan-out streams its replies, even for a unary method. */
    call_open_fn *open;     /* Opens the gRPC call, which enforces the request's deadline. */
    void *argument;
};

/* What is left to send to the caller once a call is done. */
struct response_end {
    /* The head, with :status, if none has been sent. Otherwise the trailers, which may be empty. */
    struct headers block;
    struct string body; /* Follows `block` when that is a head. */
    bool is_abort;      /* The protocol can show this failure only by breaking the reply off. */
};

/* Converts `input`, and appends the result to `output`. Any thread may run it. */
typedef struct status convert_fn(const struct proto_method *method, struct text input,
                                 struct json_options options, struct string *output);

/* Where a request's first message is. */
struct message_layout {
    enum framing {
        FRAMING_UNKNOWN,
        FRAMING_BODY,   /* The whole body, or its first JSON value if the method takes a stream. */
        FRAMING_PREFIX, /* After gRPC's five-byte prefix, whose flag says if it is compressed. */
    } framing;
    bool is_json;
    const char *encoding_header; /* The header that names the compression. */
    struct text encoding;        /* The compression, if there is no such header. */

    /* Set if the message is inside the whole body or the `parameters`, as it is in base64 or a URL.
     * Appends the message, and clears `*is_compressed` if it is marked as not compressed. Returns
     * false unless there is exactly one. Any thread may run it. */
    bool (*unwrap)(struct text body, struct text parameters, struct string *message,
                   bool *is_compressed);

    /* Set if the body is only part of the message. `convert` then makes the protobuf message from
     * it, given the other two as its json_options. The parameters last as long as the request. */
    convert_fn *convert;
    uint32_t field;
    struct text parameters;
    bool is_single; /* The whole body is one message, even for a streaming method. */
};

struct codec {
    bool (*matches)(const struct request *request); /* NULL for plain HTTP. */
    /* Optional. Without it, requests match no `fields` condition, and are refused where they could
     * be meant for a guarded route that has one. */
    struct message_layout (*layout)(const struct request *request);

    /* These five are used only when the destination speaks gRPC, and each is optional. */
    /* Rejects a request that the codec cannot convert. */
    struct status (*check)(const struct request *request);
    /* Returns the timeout that a checked request asks for in its protocol's own way, or NEVER. */
    int64_t (*timeout_ns)(const struct request *request);
    /* Set it if only some requests need `find_method`. */
    bool (*needs_method)(const struct request *request);
    /* Set it if the codec needs descriptors. The request then waits for the upstream's schema. */
    const struct proto_method *(*find_method)(const struct proto_pool *pool,
                                              const struct request *request);
    /* Returns a call, as call_open_fn does, that speaks this protocol to `caller` and gRPC to the
     * call from settings->open. Without it, the bytes pass through. */
    struct call *(*open)(const struct codec_settings *settings, struct loop *loop,
                         const struct request *request, struct caller *caller);

    /* Writes a status that the gateway made. `has_head` says whether the head has been sent. */
    void (*write_end)(struct response_end *end, const struct request *request,
                      const struct status *status, bool has_head);
    bool fails_with_200; /* Its errors have HTTP status 200, except those of codec_refusal. */
};

/* Returns the first codec in the table that matches, or else the one for plain HTTP. */
const struct codec *codec_find(const struct request *request);

/* A `layout` for a body that is plain JSON. */
struct message_layout codec_json_layout(const struct request *request);

/* Checks that a request with a `codec` may go to a gRPC destination. */
MUST_USE struct status codec_check(const struct request *request);
/* For `check`: the status "PATH CAUSE", which has that HTTP status in any protocol. */
COLD struct status codec_refusal(const struct request *request, enum rpc_code code,
                                 uint16_t http_status, const char *cause);

/* The HTTP status of a reply that consists of `status`, for any codec but gRPC's. */
uint16_t codec_http_status(const struct codec *codec, const struct status *status);

/* Relays a backend's status, or has the codec write the gateway's. May take from `status`. */
struct response_end response_end_new(const struct request *request, struct status *status,
                                     bool has_head);
void response_end_fini(struct response_end *end);
