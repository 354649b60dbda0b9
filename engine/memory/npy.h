/* A NumPy .npy file of float16, float32 or float64, read as row-major FLOAT32. It stays open, so a
 * file that is renamed over it changes nothing, and it is read rather than mapped, so one that is
 * rewritten in place gives an error and never a signal. Immutable. Everything here may block. */
#pragma once

#include "engine/devices/layout.h"

#include <sys/stat.h>

#define NPY_MAGIC "\x93NUMPY"

struct npy_format {
    struct layout layout; /* As FLOAT32. */
    size_t offset;        /* Of the values. */
    size_t item_size;
    bool is_big_endian, is_fortran;
};

struct npy {
    struct npy_format format;
    int fd;
    struct stat identity;
    char path[];
};

/* Reads the header from the first bytes of a file. A failure's message names the cause. */
MUST_USE struct status npy_parse(struct text start, struct npy_format *out);

/* Refuses a file that is not exactly one array. */
MUST_USE struct status npy_open(const char *path, struct npy **out);
/* NULL when memory or descriptors run out. */
struct npy *npy_duplicate(const struct npy *file);
/* Accepts NULL. */
void npy_close(struct npy *file);

/* Whether it is the file that had that identity, and has not changed since. */
bool npy_is_same(const struct npy *file, const struct stat *identity);

/* Fills `format.layout.size` bytes. FAILED_PRECONDITION if the file has changed. */
MUST_USE struct status npy_read(const struct npy *file, float *out);
