#include "rpc/net/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

static const char *parse_path(const char *path, struct address *out) {
    if (strncmp(path, "///", 3) == 0) /* gRPC also writes unix:///path. */
        path += 2;
    size_t length = strlen(path);
    if (length == 0)
        return "it has no path; write one, as in unix:/run/fangate.sock";
    if (length >= sizeof out->local.sun_path)
        return "a Unix socket's path has at most 107 bytes; choose a shorter one";
    out->local.sun_family = AF_UNIX;
    memcpy(out->local.sun_path, path, length + 1);
    out->length = sizeof out->local;
    return NULL;
}

static const char *parse_host(struct text host, struct location *out) {
    char name[LONGEST_DNS_NAME + 1];
    if (host.length == 0)
        return "it has no host; write 127.0.0.1:PORT, or 0.0.0.0:PORT to listen on every interface";
    if (host.length > LONGEST_DNS_NAME)
        return "a host name has at most 253 characters";
    bool is_bracketed = host.data[0] == '[' && host.data[host.length - 1] == ']';
    snprintf(name, sizeof name, "%.*s", (int)host.length - 2 * is_bracketed,
             host.data + is_bracketed);

    struct address literal = {.any.sa_family = is_bracketed ? AF_INET6 : AF_INET};
    void *bytes = is_bracketed ? (void *)&literal.ipv6.sin6_addr : (void *)&literal.ipv4.sin_addr;
    if (inet_pton(literal.any.sa_family, name, bytes) == 1) {
        out->address = address_with_port(&literal.any, out->port);
        return NULL;
    }
    if (is_bracketed || strchr(name, ':'))
        return "write an IPv6 address in brackets, then the port, as in \"[::1]:8080\"";
    if (strspn(name, "0123456789.") == host.length)
        return "an IPv4 address is four numbers from 0 to 255, as in 127.0.0.1:8080";
    if (strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_") !=
        host.length)
        return "a host name has only letters, digits, dots and dashes";
    out->host = host;
    return NULL;
}

const char *location_parse(const char *text, struct location *out) {
    *out = (struct location){0};
    if (strncmp(text, "unix:", 5) == 0)
        return parse_path(text + 5, &out->address);
    if (strstr(text, "://"))
        return "leave out the scheme, and write HOST:PORT";
    if (strchr(text, ','))
        return "write one address here, and several as a list: [HOST:PORT, HOST:PORT]";
    const char *colon = strrchr(text, ':');
    if (!colon || strchr(colon, ']'))
        return "write both a host and a port, as in 127.0.0.1:8080";
    uint64_t port;
    if (!text_to_number(text_of(colon + 1), UINT16_MAX, &port))
        return "the port must be a number up to 65535";
    out->port = (uint16_t)port;
    return parse_host((struct text){text, (size_t)(colon - text)}, out);
}

struct text location_host(const struct location *location, char storage[INET6_ADDRSTRLEN]) {
    const struct address *address = &location->address;
    if (location->host.data)
        return location->host;
    if (address->any.sa_family == AF_UNIX)
        return TEXT("localhost");
    const void *bytes = address->any.sa_family == AF_INET6 ? (const void *)&address->ipv6.sin6_addr
                                                           : (const void *)&address->ipv4.sin_addr;
    return text_of(inet_ntop(address->any.sa_family, bytes, storage, INET6_ADDRSTRLEN));
}

struct address address_with_port(const struct sockaddr *address, uint16_t port) {
    struct address copy = {0};
    copy.length = address->sa_family == AF_INET6 ? sizeof copy.ipv6 : sizeof copy.ipv4;
    memcpy(&copy, address, copy.length);
    *(address->sa_family == AF_INET6 ? &copy.ipv6.sin6_port : &copy.ipv4.sin_port) = htons(port);
    return copy;
}

const char *address_format(const struct address *address, char out[ADDRESS_TEXT_SIZE]) {
    char host[INET6_ADDRSTRLEN];
    if (address->any.sa_family == AF_UNIX)
        snprintf(out, ADDRESS_TEXT_SIZE, "unix:%s", address->local.sun_path);
    else if (address->any.sa_family == AF_INET6)
        snprintf(out, ADDRESS_TEXT_SIZE, "[%s]:%u",
                 inet_ntop(AF_INET6, &address->ipv6.sin6_addr, host, sizeof host),
                 ntohs(address->ipv6.sin6_port));
    else
        snprintf(out, ADDRESS_TEXT_SIZE, "%s:%u",
                 inet_ntop(AF_INET, &address->ipv4.sin_addr, host, sizeof host),
                 ntohs(address->ipv4.sin_port));
    return out;
}

bool address_list_add(struct address_list *list, struct address address) {
    if (list->count == HOST_ADDRESSES)
        return true;
    bool is_full = (list->count & (list->count - 1)) == 0; /* The capacity is a power of two. */
    struct address *at =
        is_full ? realloc(list->at, size_max(2 * list->count, 1) * sizeof *at) : list->at;
    if (!at)
        return false;
    list->at = at;
    list->at[list->count++] = address;
    return true;
}

void address_list_fini(struct address_list *list) {
    free(list->at);
    *list = (struct address_list){0};
}
