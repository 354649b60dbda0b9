/* Loads a shared library on first use. A driver lists the functions that it calls in a macro:
 *
 *     #define BLAS(X) X(cblas_sgemm) X(cblas_sgemv)
 *     struct blas { BLAS(LIBRARY_POINTER) };
 *     library_load("libopenblas.so.0", "libopenblas0", BLAS(LIBRARY_NAME), &blas);
 */
#pragma once

#include "rpc/call/status.h"

// NOLINTNEXTLINE(bugprone-macro-parentheses): `function` is being declared.
#define LIBRARY_POINTER(function) __typeof__(function) *function;
#define LIBRARY_NAME(function) #function "\0"

/* Fills a struct of function pointers. A failure is FAILED_PRECONDITION, and names the package.
 * The library is never unloaded, since it may have threads of its own. Blocks. */
MUST_USE struct status library_load(const char *file, const char *package, const char *names,
                                    void *pointers);
