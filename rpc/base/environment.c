#include "rpc/base/environment.h"

#include <unistd.h>

static char **first_environment;

__attribute__((constructor)) static void keep_environment(void) {
    first_environment = environ;
}

char **environment_at_start(void) {
    return first_environment;
}
