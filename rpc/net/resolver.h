/* Keeps host names resolved. The resolver runs on the control loop, and reactors read its latest
 * answers. An answer is refreshed when its TTL expires, and is kept if the refresh fails.
 *
 * A failed query says nothing about the name, so it never changes the name's addresses. They are
 * not replaced by those of the other family, or by those of another search domain. */
#pragma once

#include "rpc/loop/loop.h"
#include "rpc/net/address.h"

enum family { FAMILY_ANY, FAMILY_IPV4, FAMILY_IPV6 };

struct host;

struct host_answer {
    size_t count;
    struct address address;   /* The address at `index`. Its port is zero. */
    const char *failure;      /* Why `count` is zero. NULL until the first lookup ends. */
    const char *ipv4_failure; /* If not NULL, why it is unknown whether IPv4 addresses exist. */
};

/* `servers` is a comma-separated list of IP:PORT, or NULL to use resolv.conf. `on_change` runs on
 * `loop` when a host's answer changes. Returns NULL on failure. */
struct resolver *resolver_new(struct loop *loop, const char *servers, void (*on_change)(void *),
                              void *argument);
void resolver_free(struct resolver *resolver);

/* Returns a reference to a host, which is kept resolved while referenced. NULL if out of memory. */
struct host *resolver_host(struct resolver *resolver, struct text name, enum family family);

/* Any thread may call the rest. */

struct host *host_retain(struct host *host);
/* Accepts NULL. */
void host_release(struct host *host);
/* IPv4 and IPv6 addresses alternate, starting with IPv4, and `index` wraps around. */
struct host_answer host_read(struct host *host, size_t index);
