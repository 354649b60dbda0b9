/* The HTTP form of the Open Inference Protocol, under /v2. Other servers use those paths too, so
 * this codec is not in the table: the router chooses it, and only on a route to `local`. */
#pragma once

#include "rpc/codecs/codec.h"

extern const struct codec inference_codec;
