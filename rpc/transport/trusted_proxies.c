#include "rpc/transport/trusted_proxies.h"

#include "rpc/call/authority.h"

bool trusted_proxies_equal(const struct trusted_proxies *one, const struct trusted_proxies *other) {
    bool is_equal = one->range_count == other->range_count && one->has_unix == other->has_unix &&
                    one->needs_proxy_protocol == other->needs_proxy_protocol;
    for (size_t i = 0; i < one->range_count && is_equal; i++)
        is_equal = one->ranges[i].prefix_length == other->ranges[i].prefix_length &&
                   IN6_ARE_ADDR_EQUAL(&one->ranges[i].base, &other->ranges[i].base);
    return is_equal;
}

bool trusted_proxies_contain(const struct trusted_proxies *proxies, const struct in6_addr *ip) {
    for (size_t i = 0; i < proxies->range_count; i++)
        if (ip_range_contains(&proxies->ranges[i], ip))
            return true;
    return false;
}

bool trusted_proxies_allow_header(const struct trusted_proxies *proxies,
                                  const struct address *peer) {
    struct in6_addr ip;
    return peer->any.sa_family == AF_UNIX || (!proxies->range_count && !proxies->has_unix) ||
           (ip_from_address(peer, &ip) && trusted_proxies_contain(proxies, &ip));
}

/* Some balancers add the client's port, as in 192.0.2.1:56324 or [2001:db8::1]:56324. */
static bool parse_entry(struct text entry, struct in6_addr *out) {
    struct authority authority;
    if (ip_parse(entry, out))
        return true;
    if (authority_parse(entry, &authority) || authority.name.data)
        return false;
    *out = authority.address;
    return true;
}

/* Removes and returns the last entry of a comma-separated list. */
static struct text take_last(struct text *list) {
    const char *comma = memrchr(list->data, ',', list->length);
    struct text last = text_after(*list, comma ? (size_t)(comma - list->data) + 1 : 0);
    list->length -= last.length + (comma != NULL);
    return text_trim(last);
}

bool trusted_proxies_find_client(const struct trusted_proxies *proxies, const struct headers *head,
                                 struct in6_addr *out) {
    bool is_found = false;
    size_t count = 0;
    for (size_t i = head->count; i--;) {
        if (!text_equals(head->fields[i].name, FORWARDED_FOR_HEADER))
            continue;
        for (struct text list = head->fields[i].value; list.length;) {
            struct text entry = take_last(&list);
            if (count++ == FORWARDED_FOR_MAX_ENTRIES)
                return is_found;
            if (!entry.length)
                continue;
            if (!parse_entry(entry, out))
                return is_found;
            if (!trusted_proxies_contain(proxies, out))
                return true;
            is_found = true;
        }
    }
    return is_found;
}
