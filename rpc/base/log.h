/* The process's log, on standard error. */
#pragma once

#include "rpc/base/check.h"

/* Writes one line, from any thread. Control characters become '?', so a peer's text cannot forge
 * a line. If standard error is full the line is dropped, because a reactor must not wait. */
PRINTF_LIKE(1) void log_line(const char *format, ...);

/* Returns the description of an errno value, valid until this thread's next call. */
const char *errno_text(int error);
