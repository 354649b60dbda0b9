#pragma once

#include "rpc/base/string.h"

/* Adds a whole file. Returns zero or an errno value: EFBIG if it has over `limit` bytes. It blocks,
 * so it is not for reactors. */
MUST_USE int file_read(const char *path, size_t limit, struct string *out);
