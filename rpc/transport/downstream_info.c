#include "rpc/transport/downstream_info.h"

#include "rpc/call/authority.h"
#include "rpc/transport/proxy_headers.h"

#include <arpa/inet.h>

enum { MAPPED_IPV4_OFFSET = 12, MISDIRECTED_REQUEST = 421 };

void downstream_info_init(struct downstream_info *downstream, struct socket *socket) {
    *downstream = (struct downstream_info){.socket = socket, .address = "unknown"};
    struct address peer = socket_peer(socket);
    const struct in6_addr *ipv6 = &peer.ipv6.sin6_addr;
    char *out = downstream->address;
    if (peer.any.sa_family == AF_UNIX)
        memcpy(out, "unix:", sizeof "unix:");
    else if (peer.any.sa_family == AF_INET)
        inet_ntop(AF_INET, &peer.ipv4.sin_addr, out, INET6_ADDRSTRLEN);
    else if (peer.any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(ipv6))
        inet_ntop(AF_INET, ipv6->s6_addr + MAPPED_IPV4_OFFSET, out, INET6_ADDRSTRLEN);
    else if (peer.any.sa_family == AF_INET6)
        inet_ntop(AF_INET6, ipv6, out, INET6_ADDRSTRLEN);
    downstream->address_length = (uint8_t)strlen(out);
}

void downstream_info_set_forwarded(const struct downstream_info *downstream, struct headers *head) {
    proxy_headers_remove(head);
    headers_add(head, TEXT("x-forwarded-for"),
                (struct text){downstream->address, downstream->address_length});
    headers_add(head, TEXT("x-forwarded-proto"),
                downstream->socket->tls ? TEXT("https") : TEXT("http"));
}

struct status downstream_info_check_host(const struct downstream_info *downstream,
                                         struct text host) {
    if (!downstream->socket->tls || !tls_session_has_mixed_trust(downstream->socket->tls))
        return (struct status){0};
    struct authority authority;
    const char *error = authority_parse(host, &authority);
    if (error)
        return request_refuse_host(host, error);
    char storage[INET6_ADDRSTRLEN];
    struct text name = authority_host(&authority, storage);
    if (tls_session_allows_host(downstream->socket->tls, name.data, name.length))
        return (struct status){0};
    name = text_clip(name, 200);
    struct status status = status_new(
        RPC_PERMISSION_DENIED,
        "%.*s checks its clients' certificates, and this connection was made for another name",
        TEXT_ARGS(name));
    status.http_status = MISDIRECTED_REQUEST;
    return status;
}
