/* The addresses of the listeners that a configuration gives by name.
 *
 * They come from getaddrinfo, as a local client's would. That can block for many seconds, so it
 * runs on a thread of its own while the control loop goes on turning. */
#pragma once

#include "gateway/config/config.h"

struct addrinfo;
struct listener_names;

/* Starts the lookups, and borrows nothing. NULL if memory or threads run out. */
struct listener_names *listener_names_new(const struct config *config);
/* It need not have finished. Accepts NULL. */
void listener_names_release(struct listener_names *names);

bool listener_names_are_resolved(const struct listener_names *names);

/* Returns NULL and sets `*found`, which lives as long as `names`; or the cause of a failure. */
const char *listener_names_find(const struct listener_names *names, struct text host,
                                const struct addrinfo **found);
