/* Reads the header with which a load balancer names the client of a TCP connection. This is
 * HAProxy's PROXY protocol, versions 1 and 2. Version 2's TLVs are skipped. */
#pragma once

#include "rpc/base/buffer.h"
#include "rpc/net/ip.h"

enum { PROXY_LONGEST_LINE = 107 };

/* Starts zeroed, and owns nothing. */
struct proxy_header {
    bool is_complete;
    /* False if the header names no IP address, as in the balancer's own health checks. */
    bool has_source;
    struct in6_addr source;

    /* The rest is private. */
    size_t length; /* The bytes consumed so far, of which the first are kept. */
    uint8_t kept[PROXY_LONGEST_LINE];
};

/* Consumes `input` up to the end of the header, which may arrive in any number of pieces. Returns
 * NULL, or a string literal that says what is wrong. */
const char *proxy_header_read(struct proxy_header *header, struct slice *input);
