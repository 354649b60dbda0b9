#include "rpc/net/descriptors.h"

#include "rpc/base/check.h"

#include <errno.h>
#include <sys/resource.h>

/* The last descriptors are for the connections to backends that calls will need. */
enum { HEADROOM_SHARE = 4, LARGEST_HEADROOM = 512 };

static struct {
    void (*notify)(void *argument);
    void *argument;
} scarcity;

void descriptors_on_scarcity(void (*on_scarcity)(void *argument), void *argument) {
    scarcity.notify = on_scarcity;
    scarcity.argument = argument;
}

/* A new descriptor has the lowest free number, so all those below it are in use. */
static bool is_near_the_limit(int fd) {
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
           (rlim_t)fd + size_min(limit.rlim_cur / HEADROOM_SHARE, LARGEST_HEADROOM) >=
               limit.rlim_cur;
}

bool descriptors_note_new(int new_fd) {
    int error = errno;
    bool are_scarce = new_fd < 0 ? error == EMFILE || error == ENFILE : is_near_the_limit(new_fd);
    if (are_scarce && scarcity.notify)
        scarcity.notify(scarcity.argument);
    errno = error;
    return are_scarce;
}
