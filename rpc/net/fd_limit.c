#include "rpc/net/fd_limit.h"

#include "rpc/base/check.h"

#include <errno.h>
#include <sys/resource.h>

/* The headroom is kept for the connections to backends that calls will need. */
enum { HEADROOM_DIVISOR = 4, LARGEST_HEADROOM = 512 };

static struct {
    void (*notify)(void *argument);
    void *argument;
} handler;

void fd_limit_on_near(void (*on_near)(void *argument), void *argument) {
    handler.notify = on_near;
    handler.argument = argument;
}

/* A new descriptor gets the lowest free number, so all lower numbers are in use. */
static bool is_near_the_limit(int fd) {
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
           (rlim_t)fd + size_min(limit.rlim_cur / HEADROOM_DIVISOR, LARGEST_HEADROOM) >=
               limit.rlim_cur;
}

bool fd_limit_check(int new_fd) {
    int error = errno;
    bool is_near = new_fd < 0 ? error == EMFILE || error == ENFILE : is_near_the_limit(new_fd);
    if (is_near && handler.notify)
        handler.notify(handler.argument);
    errno = error;
    return is_near;
}
