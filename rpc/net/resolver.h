/* Keeps host names resolved. The resolver lives on one loop, which is not a reactor's, and reactors
 * read its latest answers. An answer is renewed as its TTL ends, and outlives a failure to renew.
 */
#pragma once

#include "rpc/loop/loop.h"
#include "rpc/net/address.h"

enum { HOST_ADDRESSES = 16 };

struct host;

struct host_answer {
    struct address addresses[HOST_ADDRESSES]; /* The best first. Their ports are zero. */
    size_t count;
    const char *failure; /* When there are none: why, or NULL if it is too early to say. */
};

/* `servers` is a comma-separated list of IP:PORT, or NULL for those of resolv.conf. `on_change`
 * runs on `loop` when there is news of a name that had no address. NULL on failure. */
struct resolver *resolver_new(struct loop *loop, const char *servers, void (*on_change)(void *),
                              void *argument);
void resolver_free(struct resolver *resolver);

/* Starts to resolve a name. The host lives as long as the resolver. NULL when memory runs out. */
struct host *resolver_watch(struct resolver *resolver, struct text name);

/* From any thread. */
void host_read(struct host *host, struct host_answer *out);
