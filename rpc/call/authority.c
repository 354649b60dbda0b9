#include "rpc/call/authority.h"

#include "rpc/net/name_files.h"

#include <arpa/inet.h>
#include <ctype.h>

enum { MAPPED_IPV4_OFFSET = 12, LOOPBACK_NETWORK = 127 };

static bool copy_to_string(struct text text, char out[INET6_ADDRSTRLEN]) {
    if (text.length >= INET6_ADDRSTRLEN || memchr(text.data, '\0', text.length))
        return false;
    memcpy(out, text.data, text.length);
    out[text.length] = '\0';
    return true;
}

/* True for 127.0.0.1, but also for 127.1, 0177.0.0.1 and 0x7f000001. */
static bool has_only_numbers(struct text name) {
    while (name.data) {
        struct text label = text_split(&name, '.');
        bool is_hex = label.length >= 2 && label.data[0] == '0' && (label.data[1] | ' ') == 'x';
        for (size_t i = is_hex ? 2 : 0; i < label.length; i++)
            if (!(is_hex ? isxdigit : isdigit)((unsigned char)label.data[i]))
                return false;
    }
    return true;
}

static const char *check_name(struct text name) {
    for (size_t i = 0; i < name.length; i++) {
        unsigned char c = (unsigned char)name.data[i];
        if (c == '.' && (i == 0 || i + 1 == name.length || name.data[i - 1] == '.'))
            return "write one whole name, with no dot at its start and no two dots in a row";
        if (c > '~')
            return "write an international name in its ASCII form, which starts with xn--";
        /* A gRPC client of a Unix socket sends the socket's path, with its slashes escaped. */
        bool is_escaped_slash = text_starts_with(text_after(name, i), TEXT("%2F"));
        if (!isalnum(c) && c != '.' && c != '-' && c != '_' && !is_escaped_slash)
            return "write one name of letters, digits, dots and dashes, such as api.example.com";
    }
    return NULL;
}

static const char *parse_name_or_ipv4(struct text name, struct authority *out) {
    name.length -= name.length && name.data[name.length - 1] == '.';
    if (!name.length)
        return "write a name before the port, as in api.example.com:8443";
    if (!has_only_numbers(name)) {
        out->name = name;
        return check_name(name);
    }
    char string[INET6_ADDRSTRLEN];
    uint8_t *ipv4 = out->address.s6_addr + MAPPED_IPV4_OFFSET;
    ipv4[-1] = ipv4[-2] = UINT8_MAX;
    return copy_to_string(name, string) && inet_pton(AF_INET, string, ipv4) == 1
               ? NULL
               : "write an IPv4 address as four decimal numbers with no leading zeros";
}

static const char *parse_port(struct text digits, struct authority *out) {
    uint64_t port;
    if (!digits.length)
        return NULL;
    if (!text_to_number(digits, UINT16_MAX, &port))
        return "write one host, and after it at most one port, from 0 to 65535";
    out->port = (int)port;
    return NULL;
}

const char *authority_parse(struct text text, struct authority *out) {
    static const char *const how_to_write_ipv6 =
        "write an IPv6 address in brackets and with no zone, as in \"[::1]:8443\"";
    *out = (struct authority){.port = AUTHORITY_NO_PORT};
    if (text.length && memchr(text.data, '@', text.length))
        return "leave out the user name and the @";
    if (!text_starts_with(text, TEXT("["))) {
        struct text name = text_split(&text, ':');
        if (text.length && memchr(text.data, ':', text.length))
            return how_to_write_ipv6;
        const char *error = parse_name_or_ipv4(name, out);
        return error ? error : parse_port(text, out);
    }
    char string[INET6_ADDRSTRLEN];
    struct text literal = text_after(text_split(&text, ']'), 1);
    if (!text.data || text_split(&text, ':').length || !copy_to_string(literal, string) ||
        inet_pton(AF_INET6, string, &out->address) != 1)
        return how_to_write_ipv6;
    return parse_port(text, out);
}

const char *authority_parse_pattern(struct text text, struct authority *out) {
    if (!text_starts_with(text, TEXT("*.")))
        return authority_parse(text, out);
    const char *error = authority_parse(text_after(text, 2), out);
    out->is_wildcard = true;
    return error || out->name.data ? error : "a wildcard needs a name, as in *.example.com";
}

bool authority_has_same_host(const struct authority *one, const struct authority *other) {
    return text_equals_ignoring_case(one->name, other->name) &&
           IN6_ARE_ADDR_EQUAL(&one->address, &other->address);
}

bool authority_covers(const struct authority *pattern, const struct authority *other) {
    if (!pattern->is_wildcard || other->name.length <= pattern->name.length)
        return pattern->is_wildcard == other->is_wildcard &&
               authority_has_same_host(pattern, other);
    size_t start = other->name.length - pattern->name.length;
    return other->name.data[start - 1] == '.' &&
           text_equals_ignoring_case(text_after(other->name, start), pattern->name);
}

int authority_default_port(struct text scheme) {
    return text_equals_ignoring_case(scheme, TEXT("https")) ? HTTPS_PORT : HTTP_PORT;
}

static int port_of(const struct authority *authority, struct text scheme) {
    return authority->port == AUTHORITY_NO_PORT ? authority_default_port(scheme) : authority->port;
}

bool authority_texts_agree(struct text one, struct text other, struct text scheme) {
    struct authority left, right;
    return text_equals(one, other) ||
           (!authority_parse(one, &left) && !authority_parse(other, &right) &&
            authority_has_same_host(&left, &right) &&
            port_of(&left, scheme) == port_of(&right, scheme));
}

struct text authority_host(const struct authority *authority, char storage[INET6_ADDRSTRLEN]) {
    if (authority->name.data)
        return authority->name;
    bool is_ipv4 = IN6_IS_ADDR_V4MAPPED(&authority->address);
    return text_of(inet_ntop(is_ipv4 ? AF_INET : AF_INET6,
                             authority->address.s6_addr + (is_ipv4 ? MAPPED_IPV4_OFFSET : 0),
                             storage, INET6_ADDRSTRLEN));
}

bool authority_is_loopback(const struct authority *authority) {
    const struct in6_addr *address = &authority->address;
    if (!authority->name.data)
        return IN6_IS_ADDR_LOOPBACK(address) ||
               (IN6_IS_ADDR_V4MAPPED(address) &&
                address->s6_addr[MAPPED_IPV4_OFFSET] == LOOPBACK_NETWORK);
    return name_is_localhost(authority->name);
}
