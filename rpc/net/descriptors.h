/* Warns that the process is about to run out of file descriptors. Any thread may call these. */
#pragma once

#include <stdbool.h>

/* `on_scarcity` is called from inside descriptors_note_new, and should have some closed. Set it
 * while no other thread makes sockets. */
void descriptors_on_scarcity(void (*on_scarcity)(void *argument), void *argument);

/* Takes the result of a call that makes a descriptor, with errno if it failed, and keeps errno.
 * Returns whether descriptors are scarce. */
bool descriptors_note_new(int new_fd);
