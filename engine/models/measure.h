/* Measures the memory that a model's session takes. A file's size does not tell: the runtime may
 * fold constants, repack weights, or build large tables.
 *
 * The gateway runs its own binary as a child process, which loads the model once. No other thread
 * disturbs the count there, and a model that crashes the runtime as it loads takes only the child.
 */
#pragma once

#include "engine/models/model_file.h"

/* The child's first argument. The second is the model's folder, and the file is its standard input.
 */
#define MEASURE_FLAG "--measure-model"

/* Blocks until the child has ended. Any thread may call it. */
MUST_USE struct status model_measure(const struct model_file *file, size_t *size);

/* The child. It writes the size, or else the reason for a failure, and exits with the status code.
 */
_Noreturn void model_measure_main(const char *folder);
