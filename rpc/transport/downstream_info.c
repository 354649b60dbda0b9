#include "rpc/transport/downstream_info.h"

#include "rpc/call/authority.h"
#include "rpc/transport/proxy_headers.h"

#include <arpa/inet.h>

#define FORWARDED_FOR "x-forwarded-for"
#define FORWARDED_PROTO "x-forwarded-proto"

enum { MAPPED_IPV4_OFFSET = 12, MISDIRECTED_REQUEST = 421 };

void downstream_info_init(struct downstream_info *downstream, struct socket *socket) {
    *downstream = (struct downstream_info){.socket = socket, .address = "unknown"};
    struct address peer = socket_peer(socket);
    const struct in6_addr *ipv6 = &peer.ipv6.sin6_addr;
    if (peer.any.sa_family == AF_UNIX)
        memcpy(downstream->address, "unix:", sizeof "unix:");
    else if (peer.any.sa_family == AF_INET)
        inet_ntop(AF_INET, &peer.ipv4.sin_addr, downstream->address, sizeof downstream->address);
    else if (peer.any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(ipv6))
        inet_ntop(AF_INET, ipv6->s6_addr + MAPPED_IPV4_OFFSET, downstream->address,
                  sizeof downstream->address);
    else if (peer.any.sa_family == AF_INET6)
        inet_ntop(AF_INET6, ipv6, downstream->address, sizeof downstream->address);
    downstream->address_length = (uint8_t)strlen(downstream->address);
}

void downstream_info_stamp(const struct downstream_info *downstream, struct headers *head) {
    proxy_headers_remove(head);
    headers_add(head, TEXT(FORWARDED_FOR),
                (struct text){downstream->address, downstream->address_length});
    headers_add(head, TEXT(FORWARDED_PROTO),
                downstream->socket->tls ? TEXT("https") : TEXT("http"));
}

struct status downstream_info_check_host(const struct downstream_info *downstream,
                                         struct text host) {
    if (!downstream->socket->tls || !tls_session_has_mixed_trust(downstream->socket->tls))
        return (struct status){0};
    struct authority authority;
    const char *fault = authority_parse(host, &authority);
    if (fault)
        return request_refuse_host(host, fault);
    char storage[INET6_ADDRSTRLEN];
    struct text name = authority_host(&authority, storage);
    if (tls_session_may_ask_for(downstream->socket->tls, name.data, name.length))
        return (struct status){0};
    name = text_clip(name, 200);
    struct status status = status_new(
        RPC_PERMISSION_DENIED,
        "%.*s checks its clients' certificates, and this connection was made for another name",
        TEXT_ARGS(name));
    status.http_status = MISDIRECTED_REQUEST;
    return status;
}
