/* Reads a NumPy .npy file of float16, float32 or float64 as row-major FLOAT32.
 *
 * The file stays open, so renaming another file over it changes nothing. It is read rather than
 * mapped, so rewriting it in place causes an error and never a signal. A `struct npy` is immutable.
 * Every function may block. */
#pragma once

#include "engine/memory/npy_header.h"

#include <sys/stat.h>

struct npy {
    struct npy_format format;
    int fd;
    struct stat identity;
    char path[];
};

/* Fails unless the file holds exactly one array. */
MUST_USE struct status npy_open(const char *path, struct npy **out);
/* NULL when memory or descriptors run out. */
struct npy *npy_duplicate(const struct npy *file);
/* Accepts NULL. */
void npy_close(struct npy *file);

/* Fills `format.layout.size` bytes. FAILED_PRECONDITION if the file has changed. */
MUST_USE struct status npy_read(const struct npy *file, float *out);
