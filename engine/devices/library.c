#include "engine/devices/library.h"

#include <dlfcn.h>

struct status library_load(const char *file, const char *package, const char *names,
                           void *pointers) {
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL), *function = library;
    for (char *to = pointers; function && *names; names += strlen(names) + 1) {
        function = dlsym(library, names);
        to = mempcpy(to, &function, sizeof function);
    }
    if (function)
        return (struct status){0};
    return status_new(RPC_FAILED_PRECONDITION, "cannot load %s; install the package %s (%s)", file,
                      package, dlerror()); // NOLINT(concurrency-mt-unsafe): it is per thread.
}
