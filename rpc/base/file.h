/* Reads files into memory. These functions block, so reactors must not call them. */
#pragma once

#include "rpc/base/string.h"

#include <sys/stat.h>
#include <sys/types.h>

/* Appends a whole file to `out`. Returns zero or an errno value, which is EFBIG if the file exceeds
 * `limit` bytes. */
MUST_USE int file_read(const char *path, size_t limit, struct string *out);

/* Returns fewer than `size` bytes only at the end of the file, and -1 with errno on an error. */
MUST_USE ssize_t file_read_at(int fd, void *out, size_t size, size_t offset);

/* Whether two results of stat are of the same file, with the same size and modification time. */
bool file_is_same(const struct stat *a, const struct stat *b);
