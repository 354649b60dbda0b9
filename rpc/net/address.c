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

bool address_parse_ip(struct text text, int family, uint16_t port, struct address *out) {
    char copy[INET6_ADDRSTRLEN];
    struct address parsed = {.any.sa_family = (sa_family_t)family};
    void *bytes = family == AF_INET6 ? (void *)&parsed.ipv6.sin6_addr : &parsed.ipv4.sin_addr;
    snprintf(copy, sizeof copy, "%.*s", TEXT_ARGS(text));
    if (text.length >= sizeof copy || inet_pton(family, copy, bytes) != 1)
        return false;
    *out = address_with_port(&parsed.any, port);
    return true;
}

static const char *parse_host(struct text host, struct location *out) {
    if (host.length == 0)
        return "it has no host; write 127.0.0.1:PORT, or 0.0.0.0:PORT to listen on every interface";
    if (host.length > LONGEST_DNS_NAME)
        return "a host name has at most 253 characters";
    bool is_bracketed = host.data[0] == '[' && host.data[host.length - 1] == ']';
    struct text ip = is_bracketed ? (struct text){host.data + 1, host.length - 2} : host;
    if (address_parse_ip(ip, is_bracketed ? AF_INET6 : AF_INET, out->port, &out->address))
        return NULL;
    if (is_bracketed || memchr(host.data, ':', host.length))
        return "write an IPv6 address in brackets, then the port, as in \"[::1]:8080\"";
    if (strspn(host.data, "0123456789.") == host.length) /* A colon follows the host. */
        return "an IPv4 address is four numbers from 0 to 255, as in 127.0.0.1:8080";
    if (!text_is_made_of(host, ".-_"))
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

static const char *format_ip(const struct address *address, char out[INET6_ADDRSTRLEN]) {
    if (address->any.sa_family == AF_INET6)
        return inet_ntop(AF_INET6, &address->ipv6.sin6_addr, out, INET6_ADDRSTRLEN);
    return inet_ntop(AF_INET, &address->ipv4.sin_addr, out, INET6_ADDRSTRLEN);
}

struct text location_host(const struct location *location, char storage[INET6_ADDRSTRLEN]) {
    if (location->host.data)
        return location->host;
    bool is_unix = location->address.any.sa_family == AF_UNIX;
    return text_of(is_unix ? "localhost" : format_ip(&location->address, storage));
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
        snprintf(out, ADDRESS_TEXT_SIZE, "[%s]:%u", format_ip(address, host),
                 ntohs(address->ipv6.sin6_port));
    else
        snprintf(out, ADDRESS_TEXT_SIZE, "%s:%u", format_ip(address, host),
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
