/* Parses the header of a NumPy .npy file: a magic string, a version, a length, and a Python
 * dictionary such as {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), } */
#pragma once

#include "engine/devices/layout.h"

#define NPY_MAGIC "\x93NUMPY"

struct npy_format {
    struct layout layout; /* After conversion to FLOAT32. */
    size_t offset;        /* Where the values begin in the file. */
    size_t item_size;
    bool is_big_endian, is_fortran;
};

/* `start` is the first bytes of the file. A failure's message names the cause. */
MUST_USE struct status npy_parse(struct text start, struct npy_format *out);
