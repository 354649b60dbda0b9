#include "rpc/base/check.h"

#include <stdio.h>
#include <stdlib.h>

_Noreturn void check_fail(const char *condition, const char *file, int line) {
    fprintf(stderr, "fangate: bug at %s:%d: %s does not hold\n", file, line, condition);
    abort();
}
