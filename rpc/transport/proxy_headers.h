/* The request headers by which a proxy tells a backend who called, from where, or for what URL. A
 * backend behind the gateway believes them, so a caller may set none. */
#pragma once

#include "rpc/call/headers.h"

/* `name` is in lower case. Any punctuation counts as a dash, as in header_name_is_spelling_of. */
bool proxy_headers_include(struct text name);

/* Removes them all from a caller's head or trailers. */
void proxy_headers_remove(struct headers *block);
