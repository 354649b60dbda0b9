/* Parsers for the system's files about host names: hosts(5), and the search list of resolv.conf(5).
 * Like the C library's, they skip a line that they cannot read. Any thread may call them.
 *
 * c-ares has its own, but gives a name the addresses of other names in the hosts file (in 1.34),
 * and tells neither its search list nor which domain an answer came from. */
#pragma once

#include "rpc/base/string.h"
#include "rpc/net/address.h"

/* Adds the address of each line that has `name`, if it is of `family` (AF_INET or AF_INET6) and is
 * not in `out` yet. Letter case and a final dot do not count. False when memory runs out. */
MUST_USE bool hosts_file_find(struct text file, struct text name, int family,
                              struct address_list *out);

/* Whether it is localhost or a name under it, which is never asked of DNS (RFC 6761 §6.3). */
bool name_is_localhost(struct text name);

struct search_list {
    struct string domains; /* Separated by white space. */
    size_t ndots; /* A name with this many dots is tried as it is before any domain is added. */
};

/* Any of these may be absent. */
struct search_settings {
    struct text resolv_conf;
    struct text localdomain, res_options; /* The environment variables, which override the file. */
    struct text hostname;                 /* Its domain is searched when no other is given. */
};

/* False when memory runs out. Either way the list needs search_list_fini. */
MUST_USE bool search_list_init(struct search_list *list, const struct search_settings *settings);
void search_list_fini(struct search_list *list);

enum { ABSOLUTE_NAME_SIZE = LONGEST_DNS_NAME + 2 };

/* Writes the name to ask for at that place in the search for `name`, with its final dot. Names that
 * would be too long have no place. False when `index` is past the last. */
bool search_list_name(const struct search_list *list, struct text name, size_t index,
                      char out[ABSOLUTE_NAME_SIZE]);
