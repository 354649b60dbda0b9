/* What the admin address serves: /, /status, /metrics, /healthz and /readyz. */
#pragma once

#include "rpc/transport/frontend.h"

struct gateway;

/* The call that answers `request`, as service.open returns it. For the control thread. */
struct call *admin_handler_open(struct gateway *gateway, const struct request *request,
                                struct caller *caller);
