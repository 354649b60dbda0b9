/* The host and port that a request or a route names (RFC 3986 §3.2), in a form in which all
 * spellings of one host are equal. Any thread may use these functions. */
#pragma once

#include "rpc/base/text.h"

#include <netinet/in.h>

enum { AUTHORITY_NO_PORT = -1, HTTP_PORT = 80, HTTPS_PORT = 443 };

struct authority {
    struct text name;        /* Borrowed, without a final dot. Absent for an IP address. */
    struct in6_addr address; /* An IPv4 address is in its mapped form. */
    int port;                /* AUTHORITY_NO_PORT if the text has none. */
    bool is_wildcard;        /* A pattern for every name below `name`, at any depth. */
};

/* Returns NULL on success, or else advice on how to fix the text. Refuses every spelling that
 * servers read in different ways, such as userinfo, an escape or an octal number. */
const char *authority_parse(struct text text, struct authority *out);

/* Like authority_parse, and also accepts a wildcard such as *.example.com. */
const char *authority_parse_pattern(struct text text, struct authority *out);

/* These two ignore the ports. */
bool authority_has_same_host(const struct authority *one, const struct authority *other);
/* Whether `pattern` matches every host that `other` does. Either may be a wildcard. */
bool authority_covers(const struct authority *pattern, const struct authority *other);

/* Whether two texts name one host and port. A missing port is the default of `scheme`. */
bool authority_texts_agree(struct text one, struct text other, struct text scheme);

int authority_default_port(struct text scheme);

/* Returns the name, or else the address without brackets, written to `storage`. */
struct text authority_host(const struct authority *authority, char storage[INET6_ADDRSTRLEN]);

/* Whether the host is a loopback address, or a name that is reserved for one (RFC 6761 §6.3). */
bool authority_is_loopback(const struct authority *authority);
