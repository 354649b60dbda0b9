/* Keeps host names resolved. The resolver lives on one loop, which is not a reactor's, and reactors
 * read its latest answers. An answer is renewed as its TTL ends, and outlives a failure to renew.
 *
 * A query that fails says nothing about the name, so it never changes which servers the name stands
 * for: they are replaced neither by the other family's addresses nor by another search domain's. */
#pragma once

#include "rpc/loop/loop.h"
#include "rpc/net/address.h"

enum family { FAMILY_ANY, FAMILY_IPV4, FAMILY_IPV6 };

struct host;

struct host_answer {
    size_t count;
    struct address address;   /* The one that was asked for. Its port is zero. */
    const char *failure;      /* When there are none: why, or NULL if it is too early to say. */
    const char *ipv4_failure; /* Why it is not known whether there are IPv4 ones too; or NULL. */
};

/* `servers` is a comma-separated list of IP:PORT, or NULL for those of resolv.conf. `on_change`
 * runs on `loop` when there is news of a name. NULL on failure. */
struct resolver *resolver_new(struct loop *loop, const char *servers, void (*on_change)(void *),
                              void *argument);
void resolver_free(struct resolver *resolver);

/* A reference to a name, which is kept resolved while there is one. NULL when memory runs out. */
struct host *resolver_host(struct resolver *resolver, struct text name, enum family family);

/* These three are for any thread. */

struct host *host_retain(struct host *host);
/* Accepts NULL. */
void host_release(struct host *host);
/* IPv4 and IPv6 addresses alternate, starting with IPv4, and `index` wraps around. */
struct host_answer host_read(struct host *host, size_t index);
