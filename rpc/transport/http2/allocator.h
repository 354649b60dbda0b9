/* Has nghttp2 allocate from rpc/base/memory.h. Private to rpc/http2/. */
#pragma once

#include <nghttp2/nghttp2.h>

extern const nghttp2_mem http2_allocator;
