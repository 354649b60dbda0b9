/* Normalises addresses, to detect two that lead to the same server. */
#pragma once

#include "rpc/base/string.h"
#include "rpc/net/address.h"

/* Appends a key that is the same for every spelling of `address`. Reads the file system for a Unix
 * socket, so reactors must not call it. */
void server_key_add(struct string *out, const struct address *address);
