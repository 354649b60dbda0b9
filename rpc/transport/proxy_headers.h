/* The request headers in which a proxy tells a backend the client's identity, address or URL.
 * Backends trust these headers, so the gateway lets no client set them. Only a trusted proxy
 * may set some: see downstream_info.h. */
#pragma once

#include "rpc/call/headers.h"

/* True if `name`, in lower case, is a proxy header. Any punctuation matches a dash. */
bool proxy_headers_include(struct text name);

/* Removes every proxy header from a client's head or trailers. */
void proxy_headers_remove(struct headers *block);
