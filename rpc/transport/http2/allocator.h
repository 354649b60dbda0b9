/* The allocator for nghttp2, built on rpc/base/memory.h. Private to rpc/transport/http2/. */
#pragma once

#include <nghttp2/nghttp2.h>

extern const nghttp2_mem http2_allocator;
