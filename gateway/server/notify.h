/* Tells systemd the process's state, as sd_notify does. Only the control thread calls this. */
#pragma once

#include "rpc/base/check.h"

/* Sends lines such as "READY=1" to $NOTIFY_SOCKET, if that is set. Logs a failure. */
PRINTF_LIKE(1) void notify_service_manager(const char *format, ...);
