/* Warns that the process is about to run out of file descriptors. Any thread may call these. */
#pragma once

#include <stdbool.h>

/* `on_near` is called from inside fd_limit_check, and should have some closed. Set it
 * while no other thread makes sockets. */
void fd_limit_on_near(void (*on_near)(void *argument), void *argument);

/* Takes the result of a call that makes a descriptor, with errno if it failed, and keeps errno.
 * Returns whether descriptors are scarce. */
bool fd_limit_check(int new_fd);
