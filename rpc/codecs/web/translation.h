/* A base for a call that serves a gRPC-Web or Connect request by making a gRPC call. The embedder
 * changes the framing. The inner call takes care of the messages' contents, if they need it. */
#pragma once

#include "rpc/call/proxy_call.h"
#include "rpc/codecs/codec.h"

struct translation {
    struct proxy_call proxy; /* The embedder starts `inner`. */
    struct request request;  /* The gRPC request. */
    struct text accepted;    /* The compressions that the caller can read, as a list, or absent. */
    size_t message_size, charge;
};

/* How a caller writes its messages, and how it can read them. */
struct message_format {
    bool is_json;
    struct text encoding; /* The request's compression. Absent for none. */
    struct text accepted; /* The compressions that the caller lists for replies, or absent. */
    bool must_inflate;    /* The gateway inflates requests, even if they are not JSON. */
};

/* Call it after call_init, with `proxy.caller` set. Opens the inner call, or else ends this one.
 * Charges `size`, which is that of the embedding struct. */
void translation_open(struct translation *translation, size_t size,
                      const struct codec_settings *settings, const struct request *request,
                      const struct message_format *format);
void translation_fini(struct translation *translation);

/* Charges `size` bytes to the request until translation_fini. Returns false if there is no room. */
MUST_USE bool translation_charge(struct translation *translation, size_t size);

/* Call it from on_head, unless the head is grpc_plain_head. Returns the compression that the
 * reply's messages will have, or absent text. Some servers compress whatever they were offered, so
 * this replaces `inner` with a call that inflates, if the caller needs that. */
struct text translation_reply_encoding(struct translation *translation, const struct headers *head);

/* Ends the call with `status`, which the reply's body has already reported. */
void translation_end(struct translation *translation, struct status *status);

/* Implements codec.find_method. */
const struct proto_method *find_method_by_path(const struct proto_pool *pool,
                                               const struct request *request);

/* Ignores letter case. */
static inline bool has_content_type_prefix(const struct request *request, struct text prefix) {
    struct text type = headers_find(&request->headers, TEXT("content-type"));
    type.length = size_min(type.length, prefix.length);
    return text_equals_ignoring_case(type, prefix);
}

/* Returns the media type of a request's body, without its parameters. */
struct text media_type_of(const struct request *request);

/* Returns false if the request has no content-length. */
static inline bool content_length_of(const struct request *request, uint64_t *length) {
    return text_to_number(headers_find(&request->headers, TEXT("content-length")), INT64_MAX,
                          length);
}

/* Returns the compression that `name` stands for, in lower case. Absent for none or identity. */
struct text encoding_named(struct text name);
/* Refuses a compression other than gzip and deflate. `what` is the header or parameter. */
MUST_USE struct status encoding_check(const char *what, struct text name);
