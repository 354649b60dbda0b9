#include "rpc/origin.h"

#include <arpa/inet.h>

#define FORWARDED_FOR "x-forwarded-for"
#define FORWARDED_PROTO "x-forwarded-proto"

enum { MAPPED_IPV4_OFFSET = 12, MISDIRECTED_REQUEST = 421 };

void origin_init(struct origin *origin, struct socket *socket) {
    *origin = (struct origin){.socket = socket, .address = "unknown"};
    struct address peer = socket_peer(socket);
    const struct in6_addr *ipv6 = &peer.ipv6.sin6_addr;
    if (peer.any.sa_family == AF_UNIX)
        memcpy(origin->address, "unix:", sizeof "unix:");
    else if (peer.any.sa_family == AF_INET)
        inet_ntop(AF_INET, &peer.ipv4.sin_addr, origin->address, sizeof origin->address);
    else if (peer.any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(ipv6))
        inet_ntop(AF_INET, ipv6->s6_addr + MAPPED_IPV4_OFFSET, origin->address,
                  sizeof origin->address);
    else if (peer.any.sa_family == AF_INET6)
        inet_ntop(AF_INET6, ipv6, origin->address, sizeof origin->address);
    origin->address_length = (uint8_t)strlen(origin->address);
}

/* CGI and WSGI servers read an underscore as a dash. */
static bool is_spelling_of(struct text name, struct text proper) {
    if (name.length != proper.length)
        return false;
    for (size_t i = 0; i < name.length; i++)
        if ((name.data[i] == '_' ? '-' : name.data[i]) != proper.data[i])
            return false;
    return true;
}

bool origin_owns_field(struct text name) {
    return is_spelling_of(name, TEXT(FORWARDED_FOR)) ||
           is_spelling_of(name, TEXT(FORWARDED_PROTO)) || text_equals(name, TEXT("forwarded"));
}

void origin_stamp(const struct origin *origin, struct headers *head) {
    size_t kept = 0;
    for (size_t i = 0; i < head->count; i++)
        if (!origin_owns_field(head->fields[i].name))
            head->fields[kept++] = head->fields[i];
    head->count = kept;
    headers_add(head, TEXT(FORWARDED_FOR), (struct text){origin->address, origin->address_length});
    headers_add(head, TEXT(FORWARDED_PROTO), origin->socket->tls ? TEXT("https") : TEXT("http"));
}

struct status origin_check_host(const struct origin *origin, struct text host) {
    if (!origin->socket->tls || !host.length)
        return (struct status){0};
    struct text name = text_split(&host, ':');
    if (tls_session_may_ask_for(origin->socket->tls, name.data, name.length))
        return (struct status){0};
    name = text_clip(name, 200);
    struct status status = status_new(
        RPC_PERMISSION_DENIED,
        "%.*s checks its clients' certificates, and this connection was made for another name",
        TEXT_ARGS(name));
    status.http_status = MISDIRECTED_REQUEST;
    return status;
}
