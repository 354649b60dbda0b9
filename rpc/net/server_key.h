/* Tells when two addresses lead to one server. */
#pragma once

#include "rpc/base/string.h"
#include "rpc/net/address.h"

/* Adds text that is the same for every spelling of the address. It reads the file system for a Unix
 * socket, so it is not for reactors. */
void server_key_add(struct string *out, const struct address *address);
