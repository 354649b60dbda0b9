#include "rpc/transport/downstream_info.h"

#include "rpc/transport/client_cert.h"
#include "rpc/transport/proxy_headers.h"

#define FORWARDED_PROTO_HEADER TEXT("x-forwarded-proto")
#define FORWARDED_CERT_HEADER TEXT("x-forwarded-client-cert")

/* A connection chooses one of the three set_for_ functions, so a plain one tests for nothing. */

static void set_for_client(const struct downstream_info *downstream, struct headers *head) {
    proxy_headers_remove(head);
    headers_add(head, FORWARDED_FOR_HEADER, downstream->address);
    headers_add(head, FORWARDED_PROTO_HEADER, downstream->scheme);
}

static void set_for_verified_client(const struct downstream_info *downstream,
                                    struct headers *head) {
    set_for_client(downstream, head);
    headers_add(head, FORWARDED_CERT_HEADER, string_text(&downstream->certificate));
}

/* A proxy that appends to the header leaves a client's own value first, so the last one counts. */
static struct text forwarded_scheme(const struct headers *head, struct text own) {
    struct text scheme = {0};
    for (size_t i = 0; i < head->count; i++)
        if (text_equals(head->fields[i].name, FORWARDED_PROTO_HEADER))
            scheme = head->fields[i].value;
    const char *comma = scheme.length ? memrchr(scheme.data, ',', scheme.length) : NULL;
    if (comma)
        scheme = text_trim(text_after(scheme, (size_t)(comma - scheme.data) + 1));
    return text_equals_ignoring_case(scheme, TEXT("https"))  ? TEXT("https")
           : text_equals_ignoring_case(scheme, TEXT("http")) ? TEXT("http")
                                                             : own;
}

/* As in Envoy, the header lists the earlier hops' certificates first. */
static void append_certificate(struct headers *head, struct text certificate) {
    struct string list = {0};
    for (size_t i = 0; i < head->count; i++)
        if (text_equals(head->fields[i].name, FORWARDED_CERT_HEADER))
            string_printf(&list, "%.*s,", TEXT_ARGS(head->fields[i].value));
    string_add(&list, certificate);
    headers_remove(head, FORWARDED_CERT_HEADER);
    headers_add(head, FORWARDED_CERT_HEADER, string_text(&list));
    head->is_broken |= list.is_broken;
    string_fini(&list);
}

static bool is_dropped_from_proxy(const struct header *field, const void *unused) {
    struct text name = field->name;
    if (text_starts_with(name, TEXT("x-forwarded-")) && text_is_made_of(name, "-"))
        return text_equals(name, FORWARDED_FOR_HEADER) || text_equals(name, FORWARDED_PROTO_HEADER);
    return proxy_headers_include(name);
}

static void set_for_proxy(const struct downstream_info *downstream, struct headers *head) {
    struct in6_addr client;
    char storage[INET6_ADDRSTRLEN];
    struct text address = trusted_proxies_find_client(downstream->proxies, head, &client)
                              ? ip_format(&client, storage)
                              : downstream->address;
    struct text scheme = forwarded_scheme(head, downstream->scheme);
    headers_remove_if(head, is_dropped_from_proxy, NULL);
    headers_add(head, FORWARDED_FOR_HEADER, address);
    headers_add(head, FORWARDED_PROTO_HEADER, scheme);
    if (downstream->certificate.length)
        append_certificate(head, string_text(&downstream->certificate));
}

bool downstream_info_init(struct downstream_info *downstream, struct socket *socket) {
    *downstream = (struct downstream_info){.socket = socket,
                                           .scheme = socket->tls ? TEXT("https") : TEXT("http")};
    struct address peer = socket_peer(socket);
    struct in6_addr ip;
    if (ip_from_address(&peer, &ip))
        downstream->address = ip_format(&ip, downstream->address_storage);
    else
        downstream->address = peer.any.sa_family == AF_UNIX ? TEXT("unix:") : TEXT("unknown");
    if (socket->tls)
        client_cert_describe(socket->tls, &downstream->certificate);
    downstream->set_forwarded =
        downstream->certificate.length ? set_for_verified_client : set_for_client;
    return !downstream->certificate.is_broken;
}

void downstream_info_fini(struct downstream_info *downstream) {
    string_fini(&downstream->certificate);
}

static bool is_peer_trusted(const struct socket *socket, const struct trusted_proxies *proxies) {
    struct address peer = socket_peer(socket);
    struct in6_addr ip;
    if (ip_from_address(&peer, &ip))
        return trusted_proxies_contain(proxies, &ip);
    return peer.any.sa_family == AF_UNIX && proxies->has_unix;
}

/* A balancer that sends a PROXY header relays its client's bytes unread. So the requests' headers
 * are believed only if that client is a trusted proxy too. */
void downstream_info_trust(struct downstream_info *downstream,
                           const struct trusted_proxies *proxies,
                           const struct proxy_header *header) {
    if (header && header->has_source)
        downstream->address = ip_format(&header->source, downstream->address_storage);
    if (header ? header->has_source && trusted_proxies_contain(proxies, &header->source)
               : is_peer_trusted(downstream->socket, proxies)) {
        downstream->proxies = proxies;
        downstream->set_forwarded = set_for_proxy;
    }
}
