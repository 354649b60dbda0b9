/* A .onnx file, as it was when it was opened. It stays open, so renaming another file over it
 * changes nothing. It is immutable, and any thread may use it. Functions that touch a file may
 * block. */
#pragma once

#include "engine/models/runtime.h"

#include <sys/stat.h>

struct model_file {
    int fd;
    char *path, *folder;
    /* The file, then its external data under each of the two names that exporters use. Each load
     * opens those by their paths. An absent one is zeroed. */
    struct stat identities[3];
};

/* Call model_file_close in either case. */
MUST_USE struct status model_file_open(struct model_file *file, const char *path);

/* Makes a session from an open .onnx file. FAILED_PRECONDITION if the runtime refuses the model. */
MUST_USE struct status model_file_load(int fd, const char *folder, void **session);
/* FAILED_PRECONDITION if the file was rewritten in place, or its external data has changed. */
MUST_USE struct status model_file_check(const struct model_file *file);

bool model_file_is_same(const struct model_file *a, const struct model_file *b);
void model_file_close(struct model_file *file);

/* RESOURCE_EXHAUSTED if the errno value is a shortage that may pass, or else FAILED_PRECONDITION.
 */
enum rpc_code model_file_code(int error);
