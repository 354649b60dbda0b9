/* Detects when the process is close to its file descriptor limit. */
#pragma once

#include <stdbool.h>

/* `on_near` runs inside fd_limit_check, and should arrange for some descriptors to be closed. Set
 * it while no other thread creates sockets. */
void fd_limit_on_near(void (*on_near)(void *argument), void *argument);

/* Returns true if the limit is near. `new_fd` is the result of a system call that creates a
 * descriptor, with errno set if the call failed. Preserves errno. Any thread may call it. */
bool fd_limit_check(int new_fd);
