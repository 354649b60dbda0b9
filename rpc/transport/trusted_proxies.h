/* The proxies that may say who a listener's client is. Any thread may use these functions. */
#pragma once

#include "rpc/call/headers.h"
#include "rpc/net/ip.h"

#define FORWARDED_FOR_HEADER TEXT("x-forwarded-for")

/* A zeroed value trusts nobody. */
struct trusted_proxies {
    const struct ip_range *ranges; /* Borrowed. */
    size_t range_count;
    bool has_unix;             /* The peer of a Unix socket is trusted. */
    bool needs_proxy_protocol; /* Each connection must start with a PROXY header. */
};

bool trusted_proxies_equal(const struct trusted_proxies *one, const struct trusted_proxies *other);
bool trusted_proxies_contain(const struct trusted_proxies *proxies, const struct in6_addr *ip);

/* Whether a connection from `peer` may name its client in a PROXY header. With no ranges, or on a
 * Unix socket, whoever can connect may. */
bool trusted_proxies_allow_header(const struct trusted_proxies *proxies,
                                  const struct address *peer);

enum { FORWARDED_FOR_MAX_ENTRIES = 32 };

/* Reads x-forwarded-for from the right, in a head that a trusted proxy sent. The client is the
 * first address that is not trusted. Reading also stops at an entry that is not an address, and
 * after FORWARDED_FOR_MAX_ENTRIES; the client is then the last address read. False if none was. */
MUST_USE bool trusted_proxies_find_client(const struct trusted_proxies *proxies,
                                          const struct headers *head, struct in6_addr *out);
