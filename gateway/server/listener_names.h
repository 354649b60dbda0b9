/* Resolves the host names in listener addresses.
 *
 * Uses getaddrinfo, so that the addresses are those that a local client would get. That call can
 * block for many seconds, so it runs on its own thread while the control loop keeps turning. */
#pragma once

#include "gateway/config/config.h"

struct addrinfo;
struct listener_names;

/* Starts the lookups. Does not borrow `config`. Returns NULL if memory or threads run out. */
struct listener_names *listener_names_new(const struct config *config);
/* The lookups need not have finished. Accepts NULL. */
void listener_names_release(struct listener_names *names);

bool listener_names_are_resolved(const struct listener_names *names);

/* Returns the cause of a failure, or NULL after setting `*found`, which `names` owns. */
const char *listener_names_find(const struct listener_names *names, struct text host,
                                const struct addrinfo **found);
