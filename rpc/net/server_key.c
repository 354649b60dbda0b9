#include "rpc/net/server_key.h"

#include <stdlib.h>
#include <unistd.h>

enum { MAX_LINKS = 8 };

/* Like realpath, but the end of the path need not exist, since the server may not have started. */
static void add_real_path(struct string *out, struct text path, unsigned links) {
    char *given = strndup(path.length ? path.data : ".", size_max(path.length, 1));
    char *real = given ? realpath(given, NULL) : NULL;
    const char *slash = memrchr(path.data, '/', path.length);
    struct text folder = {path.data, slash ? size_max((size_t)(slash - path.data), 1) : 0};
    struct text name = slash ? text_after(path, (size_t)(slash - path.data) + 1) : path;
    char target[sizeof(struct sockaddr_un)];
    ssize_t length = given && !real && links ? readlink(given, target, sizeof target) : -1;
    out->is_broken |= !given;
    if (real) {
        string_add(out, text_of(strcmp(real, "/") == 0 ? "" : real));
    } else if (length > 0) {
        struct string joined = {0};
        if (*target != '/' && folder.length)
            string_printf(&joined, "%.*s/", TEXT_ARGS(folder));
        string_add(&joined, (struct text){target, (size_t)length});
        add_real_path(out, string_text(&joined), links - 1);
        out->is_broken |= joined.is_broken;
        string_fini(&joined);
    } else if (folder.length < path.length) {
        add_real_path(out, folder, links);
        if (name.length && !text_equals(name, TEXT(".")))
            string_printf(out, "/%.*s", TEXT_ARGS(name));
    }
    free(real);
    free(given);
}

void server_key_add(struct string *out, const struct address *address) {
    struct address plain = *address;
    if (address->any.sa_family == AF_UNIX) {
        add_real_path(out, text_of(address->local.sun_path), MAX_LINKS);
        return;
    }
    if (plain.any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&plain.ipv6.sin6_addr)) {
        plain.ipv4 =
            (struct sockaddr_in){.sin_family = AF_INET, .sin_port = address->ipv6.sin6_port};
        memcpy(&plain.ipv4.sin_addr, address->ipv6.sin6_addr.s6_addr + 12, 4);
    }
    /* A connection to the wildcard address goes to loopback. */
    if (plain.any.sa_family == AF_INET && plain.ipv4.sin_addr.s_addr == htonl(INADDR_ANY))
        plain.ipv4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    if (plain.any.sa_family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&plain.ipv6.sin6_addr))
        plain.ipv6.sin6_addr = in6addr_loopback;
    char text[ADDRESS_TEXT_SIZE];
    string_add(out, text_of(address_format(&plain, text)));
}
