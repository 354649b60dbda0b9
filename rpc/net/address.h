/* Where to listen or connect: "127.0.0.1:80", "[::1]:80", "unix:/run/x.sock" or "name:80". */
#pragma once

#include "rpc/base/check.h"
#include "rpc/base/text.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

struct address {
    union {
        struct sockaddr any;
        struct sockaddr_in ipv4;
        struct sockaddr_in6 ipv6;
        struct sockaddr_un local;
    };
    socklen_t length;
};

/* An address as it was written: a literal one, or a name still to be resolved. */
struct location {
    struct address address; /* Only if `host` is absent. */
    struct text host;       /* Points into the parsed text. */
    uint16_t port;
};

enum { ADDRESS_TEXT_SIZE = sizeof(struct sockaddr_un) + 8 };

enum { LONGEST_DNS_NAME = 253 };
enum { HOST_ADDRESSES = 4096 }; /* Of each family. A little more than a DNS message holds. */

/* A name's addresses of one family. A zeroed one is empty. */
struct address_list {
    struct address *at;
    size_t count;
};

/* Returns NULL, or what is wrong and how to mend it. */
const char *location_parse(const char *text, struct location *out);

static inline bool address_equals(const struct address *a, const struct address *b) {
    return a->length == b->length && memcmp(&a->any, &b->any, a->length) == 0;
}

/* Its name, or its IP address with no brackets, written to `storage`; for a Unix socket,
 * localhost. */
struct text location_host(const struct location *location, char storage[INET6_ADDRSTRLEN]);

/* Parses an IP address of `family` (AF_INET or AF_INET6). Leaves `out` unchanged on failure. */
bool address_parse_ip(struct text text, int family, uint16_t port, struct address *out);

/* Copies an IPv4 or IPv6 address, and gives it that port. */
struct address address_with_port(const struct sockaddr *address, uint16_t port);

/* Writes the form that location_parse reads, and returns `out`. */
const char *address_format(const struct address *address, char out[ADDRESS_TEXT_SIZE]);

/* Only for a list that this function has filled. Addresses after the first HOST_ADDRESSES are
 * ignored. False when memory runs out. */
MUST_USE bool address_list_add(struct address_list *list, struct address address);
/* Leaves the list empty. */
void address_list_fini(struct address_list *list);
