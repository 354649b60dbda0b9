/* What in a request's head makes a common HTTP/2 server close the whole connection. */
#pragma once

#include "rpc/call/headers.h"

/* nginx and Tomcat announce no MAX_HEADER_LIST_SIZE, and refuse more than this. */
enum { HTTP2_USUAL_HEADER_SIZE = 8 << 10 };

/* Whether the head is one that some server answers with a connection error, though HTTP allows it
 * or the server could refuse it alone. `header_size` is as much as the server is known to take. */
bool http2_head_is_risky(const struct headers *head, size_t header_size);

/* The size of the head as it is sent, with `timeout` unless that is absent. Binary values count
 * after decoding, as the gRPC C core counts them: no server finds the head smaller. */
size_t http2_head_least_size(const struct headers *head, struct text timeout, bool is_tls);

/* The most by which a head grows as it is sent: a grpc-timeout, and the s of https. */
enum { HTTP2_HEAD_GROWTH = 12 + 9 + HEADER_OVERHEAD + 1 };
