#include "rpc/net/ip.h"

#include <arpa/inet.h>

enum { IPV4_OFFSET = 12, IPV4_BITS = 32, IPV6_BITS = 128 };

struct in6_addr ip_from_ipv4(const void *ipv4) {
    struct in6_addr ip = {0};
    ip.s6_addr[IPV4_OFFSET - 2] = ip.s6_addr[IPV4_OFFSET - 1] = 0xff;
    memcpy(ip.s6_addr + IPV4_OFFSET, ipv4, sizeof(struct in_addr));
    return ip;
}

bool ip_from_address(const struct address *address, struct in6_addr *out) {
    if (address->any.sa_family == AF_INET)
        *out = ip_from_ipv4(&address->ipv4.sin_addr);
    else if (address->any.sa_family == AF_INET6)
        *out = address->ipv6.sin6_addr;
    else
        return false;
    return true;
}

static bool is_written_as_ipv6(struct text text) {
    return memchr(text.data, ':', text.length) != NULL;
}

bool ip_parse(struct text text, struct in6_addr *out) {
    struct address address;
    return text.length && !memchr(text.data, '\0', text.length) &&
           address_parse_ip(text, is_written_as_ipv6(text) ? AF_INET6 : AF_INET, 0, &address) &&
           ip_from_address(&address, out);
}

struct text ip_format(const struct in6_addr *ip, char storage[INET6_ADDRSTRLEN]) {
    if (IN6_IS_ADDR_V4MAPPED(ip))
        return text_of(inet_ntop(AF_INET, ip->s6_addr + IPV4_OFFSET, storage, INET6_ADDRSTRLEN));
    return text_of(inet_ntop(AF_INET6, ip, storage, INET6_ADDRSTRLEN));
}

static struct in6_addr keep_prefix(struct in6_addr ip, size_t bits) {
    for (size_t i = bits / 8; i < sizeof ip.s6_addr; i++)
        ip.s6_addr[i] &= (uint8_t)(i == bits / 8 ? 0xff00 >> bits % 8 : 0);
    return ip;
}

const char *ip_range_parse(struct text text, struct ip_range *out) {
    struct text address = text_split(&text, '/');
    if (!ip_parse(address, &out->base))
        return "write an IP address or a range, such as 10.0.0.7, 10.0.0.0/8 or fd00::/8";
    uint64_t width = is_written_as_ipv6(address) ? IPV6_BITS : IPV4_BITS, bits = width;
    if (text.data && !text_to_number(text, width, &bits))
        return "the number after the slash is at most 32 for IPv4, and 128 for IPv6";
    out->prefix_length = (uint8_t)(IPV6_BITS - width + bits);
    if (!ip_range_contains(out, &out->base))
        return "it has bits set after its prefix; write the range's first address, as in "
               "10.0.0.0/8, or one address without a slash";
    return NULL;
}

bool ip_range_contains(const struct ip_range *range, const struct in6_addr *ip) {
    struct in6_addr prefix = keep_prefix(*ip, range->prefix_length);
    return IN6_IS_ADDR_V4MAPPED(ip) == IN6_IS_ADDR_V4MAPPED(&range->base) &&
           IN6_ARE_ADDR_EQUAL(&prefix, &range->base);
}
