/* Parsers for hosts(5), and for the search list of resolv.conf(5). Like the C library, they skip
 * lines that they cannot parse. Any thread may call them.
 *
 * The parsers in c-ares are not usable: version 1.34 gives a name the addresses of other names in
 * the hosts file, and c-ares reports neither its search list nor which domain answered. */
#pragma once

#include "rpc/base/string.h"
#include "rpc/net/address.h"

/* Adds the `family` (AF_INET or AF_INET6) addresses of `name` to `out`, without duplicates. Ignores
 * case and a trailing dot. Returns false when memory runs out. */
MUST_USE bool hosts_file_find(struct text file, struct text name, int family,
                              struct address_list *out);

/* True for localhost and its subdomains, which are never sent to DNS (RFC 6761 §6.3). */
bool name_is_localhost(struct text name);

struct search_list {
    struct string domains; /* Separated by white space. */
    size_t ndots; /* A name with at least this many dots is first tried without a domain. */
};

/* Any field may be absent. */
struct search_settings {
    struct text resolv_conf;
    struct text localdomain, res_options; /* The environment variables, which override the file. */
    struct text hostname;                 /* Supplies the search domain if no other is given. */
};

/* Returns false when memory runs out. The list needs search_list_fini in either case. */
MUST_USE bool search_list_init(struct search_list *list, const struct search_settings *settings);
void search_list_fini(struct search_list *list);

enum { ABSOLUTE_NAME_SIZE = LONGEST_DNS_NAME + 2 };

/* Writes the absolute name, with its trailing dot, that is tried at position `index` of the search
 * for `name`. Skips names that would be too long. Returns false if `index` is past the last. */
bool search_list_name(const struct search_list *list, struct text name, size_t index,
                      char out[ABSOLUTE_NAME_SIZE]);
