/* The upstream `local`, which serves the gateway's built-in gRPC services. */
#pragma once

#include "gateway/services/methods.h"

/* Opens the method that the request's path names. Any other path gets UNIMPLEMENTED. */
method_open_fn local_call_new;
