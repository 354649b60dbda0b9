/* Parses and formats addresses: "127.0.0.1:80", "[::1]:80", "unix:/run/x.sock" or "name:80". */
#pragma once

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

/* A parsed address: either a literal address, or a host name that is still to be resolved. */
struct location {
    struct address address; /* Valid only if `host` is absent. */
    struct text host;       /* Points into the parsed text. */
    uint16_t port;
};

enum { ADDRESS_TEXT_SIZE = sizeof(struct sockaddr_un) + 8 };

enum { LONGEST_DNS_NAME = 253 };
enum { HOST_ADDRESSES = 4096 }; /* Per family. Slightly more than a DNS message can hold. */

/* A host's addresses of one family. A zeroed list is empty. */
struct address_list {
    struct address *at;
    size_t count;
};

/* Returns NULL on success, or a message that says what is wrong and how to fix it. */
const char *location_parse(const char *text, struct location *out);

static inline bool address_equals(const struct address *a, const struct address *b) {
    return a->length == b->length && memcmp(&a->any, &b->any, a->length) == 0;
}

/* Returns the host name, "localhost" for a Unix socket, or the IP address without brackets, which
 * is written to `storage`. */
struct text location_host(const struct location *location, char storage[INET6_ADDRSTRLEN]);

/* Parses an IP address of `family` (AF_INET or AF_INET6). Leaves `out` unchanged on failure. */
bool address_parse_ip(struct text text, int family, uint16_t port, struct address *out);

/* Returns a copy of an IPv4 or IPv6 address, with its port set to `port`. */
struct address address_with_port(const struct sockaddr *address, uint16_t port);

/* Writes the form that location_parse reads, and returns `out`. */
const char *address_format(const struct address *address, char out[ADDRESS_TEXT_SIZE]);

/* `list` must have been filled only by this function. Ignores addresses after the first
 * HOST_ADDRESSES. Returns false when memory runs out. */
MUST_USE bool address_list_add(struct address_list *list, struct address address);
/* Leaves the list empty. */
void address_list_fini(struct address_list *list);
