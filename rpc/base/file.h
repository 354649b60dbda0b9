/* Reads whole files into memory. */
#pragma once

#include "rpc/base/string.h"

/* Appends a whole file to `out`. Returns zero or an errno value, which is EFBIG if the file exceeds
 * `limit` bytes. It blocks, so reactors must not call it. */
MUST_USE int file_read(const char *path, size_t limit, struct string *out);
