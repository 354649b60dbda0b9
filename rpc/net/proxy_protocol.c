#include "rpc/net/proxy_protocol.h"

#define V1_SIGNATURE TEXT("PROXY ")
#define V2_SIGNATURE TEXT("\r\n\r\n\0\r\nQUIT\n")

/* Offsets in a version 2 header, and the values of its fields. */
enum { V2_COMMAND = 12, V2_TRANSPORT = 13, V2_LENGTH = 14, V2_ADDRESSES = 16 };
enum { COMMAND_LOCAL = 0x20, COMMAND_PROXY = 0x21 };
enum { TRANSPORT_UNSPECIFIED, TRANSPORT_TCP4 = 0x11, TRANSPORT_TCP6 = 0x21, TRANSPORT_UNIX = 0x31 };
enum { TCP4_ADDRESSES_SIZE = 12, TCP6_ADDRESSES_SIZE = 36 };

static struct text kept_text(const struct proxy_header *header) {
    return (struct text){(const char *)header->kept, size_min(header->length, sizeof header->kept)};
}

static void consume(struct proxy_header *header, struct slice *input, size_t most) {
    struct slice taken = slice_take(input, size_min(most, input->length));
    size_t kept = kept_text(header).length;
    memcpy(header->kept + kept, taken.data, size_min(taken.length, sizeof header->kept - kept));
    header->length += taken.length;
}

static bool may_start_with(const struct proxy_header *header, struct text signature) {
    signature.length = size_min(signature.length, header->length);
    return text_starts_with(kept_text(header), signature);
}

/* Version 1, as in "PROXY TCP4 192.0.2.1 192.0.2.2 56324 443". */

static bool take_ip(struct text *line, int family, struct in6_addr *out) {
    struct address address;
    return line->data && address_parse_ip(text_split(line, ' '), family, 0, &address) &&
           ip_from_address(&address, out);
}

static bool take_port(struct text *line) {
    uint64_t port;
    return line->data && text_to_number(text_split(line, ' '), UINT16_MAX, &port);
}

static bool parse_line(struct proxy_header *header, struct text line) {
    struct text protocol = text_split(&line, ' ');
    if (text_equals(protocol, TEXT("UNKNOWN")))
        return true;
    int family = text_equals(protocol, TEXT("TCP6")) ? AF_INET6 : AF_INET;
    struct in6_addr destination;
    header->has_source = (family == AF_INET6 || text_equals(protocol, TEXT("TCP4"))) &&
                         text_is_made_of(line, " .:") && take_ip(&line, family, &header->source) &&
                         take_ip(&line, family, &destination) && take_port(&line) &&
                         take_port(&line) && !line.data;
    return header->has_source;
}

static const char *check_v1(struct proxy_header *header) {
    struct text line = kept_text(header);
    if (line.data[line.length - 1] != '\n')
        return line.length < PROXY_LONGEST_LINE ? NULL : "its PROXY line is too long";
    line = text_after(line, V1_SIGNATURE.length);
    header->is_complete = line.length > 2 && line.data[line.length - 2] == '\r' &&
                          parse_line(header, (struct text){line.data, line.length - 2});
    return header->is_complete ? NULL : "its PROXY line is malformed";
}

/* Version 2. */

static size_t v2_size(const struct proxy_header *header) {
    return V2_ADDRESSES + ((size_t)header->kept[V2_LENGTH] << 8 | header->kept[V2_LENGTH + 1]);
}

static const char *check_v2(struct proxy_header *header) {
    if (header->length < V2_ADDRESSES)
        return NULL;
    uint8_t command = header->kept[V2_COMMAND];
    uint8_t transport =
        command == COMMAND_PROXY ? header->kept[V2_TRANSPORT] : TRANSPORT_UNSPECIFIED;
    size_t addresses_size = transport == TRANSPORT_TCP4   ? TCP4_ADDRESSES_SIZE
                            : transport == TRANSPORT_TCP6 ? TCP6_ADDRESSES_SIZE
                                                          : 0;
    if (command != COMMAND_PROXY && command != COMMAND_LOCAL)
        return "its PROXY header has an unknown version or command";
    if (!addresses_size && transport != TRANSPORT_UNSPECIFIED && transport != TRANSPORT_UNIX)
        return "its PROXY header is not for TCP or a Unix stream";
    if (v2_size(header) < V2_ADDRESSES + addresses_size)
        return "its PROXY header is too short for its addresses";
    header->is_complete = header->length == v2_size(header);
    header->has_source = header->is_complete && addresses_size;
    if (header->has_source && transport == TRANSPORT_TCP4)
        header->source = ip_from_ipv4(header->kept + V2_ADDRESSES);
    else if (header->has_source)
        memcpy(&header->source, header->kept + V2_ADDRESSES, sizeof header->source);
    return NULL;
}

/* Takes one byte at a time until the header's size is known, so that it never takes too many. */
const char *proxy_header_read(struct proxy_header *header, struct slice *input) {
    const char *error = NULL;
    while (input->length && !header->is_complete && !error) {
        bool has_size = header->length >= V2_ADDRESSES && may_start_with(header, V2_SIGNATURE);
        consume(header, input, has_size ? v2_size(header) - header->length : 1);
        error = may_start_with(header, V1_SIGNATURE)   ? check_v1(header)
                : may_start_with(header, V2_SIGNATURE) ? check_v2(header)
                                                       : "it sent no PROXY header";
    }
    return error;
}
