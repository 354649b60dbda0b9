/* Every target is linked with offline.c, which takes the place of the functions through which an
 * input could reach the network or name a file. */
#pragma once

#include "rpc/base/text.h"

/* Gives file_read and open a file, or new contents for one. They have no others. Borrows both
 * arguments. */
void offline_set_file(const char *path, struct text contents);

/* Each connect makes a socket pair, and offers the far end here. Unless this takes it, by returning
 * true, the connection is refused. */
extern bool (*offline_on_dial)(int fd);
