/* IP addresses without ports, and ranges of them. An IPv4 address is always in its mapped form,
 * ::ffff:a.b.c.d, so that each address has one representation. These are plain values. */
#pragma once

#include "rpc/net/address.h"

/* Makes the mapped form of the four bytes at `ipv4`. */
struct in6_addr ip_from_ipv4(const void *ipv4);
/* Returns false unless `address` is an IPv4 or IPv6 address. */
MUST_USE bool ip_from_address(const struct address *address, struct in6_addr *out);
/* Parses either family, without brackets. */
MUST_USE bool ip_parse(struct text text, struct in6_addr *out);
/* Writes an IPv4 address in its dotted form. The result points into `storage`, and ends in NUL. */
struct text ip_format(const struct in6_addr *ip, char storage[INET6_ADDRSTRLEN]);

struct ip_range {
    struct in6_addr base;
    uint8_t prefix_length; /* In bits of the mapped form, so 10.0.0.0/8 has 104. */
};

/* Parses "10.0.0.0/8", "fd00::/8" or one address. Returns NULL on success, or a message that says
 * what is wrong and how to fix it. */
const char *ip_range_parse(struct text text, struct ip_range *out);
/* An IPv6 range such as ::/0 contains no IPv4 address. */
bool ip_range_contains(const struct ip_range *range, const struct in6_addr *ip);
