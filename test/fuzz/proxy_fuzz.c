/* What a proxy says about its client: the input is read as a PROXY header, as the lines of
 * x-forwarded-for, and as an entry of trusted_proxies. */
#include "rpc/net/proxy_protocol.h"
#include "rpc/transport/trusted_proxies.h"
#include "test/fuzz/support/fuzz.h"

static struct ip_range ranges[2];
static const struct trusted_proxies proxies = {.ranges = ranges, .range_count = LENGTH(ranges)};

void fuzz_set_up(void) {
    CHECK(!ip_range_parse(TEXT("10.0.0.0/9"), &ranges[0]));
    CHECK(!ip_range_parse(TEXT("fc00::/7"), &ranges[1]));
}

static void check_round_trip(const struct in6_addr *ip) {
    char storage[INET6_ADDRSTRLEN];
    struct in6_addr again;
    CHECK(ip_parse(ip_format(ip, storage), &again) && IN6_ARE_ADDR_EQUAL(ip, &again));
}

/* The outcome, and where the header ends, do not depend on how the bytes arrive. */
static void check_proxy_header(struct text input) {
    struct proxy_header whole = {0}, pieces = {0};
    struct slice rest = slice_of(input);
    const char *error = proxy_header_read(&whole, &rest), *error_in_pieces = NULL;
    size_t taken = 0;
    while (taken < input.length && !error_in_pieces && !pieces.is_complete) {
        struct slice piece = slice_of((struct text){input.data + taken++, 1});
        error_in_pieces = proxy_header_read(&pieces, &piece);
        CHECK(piece.length == 0);
    }
    CHECK(error == error_in_pieces && taken == input.length - rest.length);
    CHECK(whole.is_complete == pieces.is_complete && whole.has_source == pieces.has_source);
    CHECK(whole.is_complete ? !error : !whole.has_source && (error || !rest.length));
    if (!whole.has_source)
        return;
    CHECK(IN6_ARE_ADDR_EQUAL(&whole.source, &pieces.source));
    check_round_trip(&whole.source);
}

static void check_forwarded_for(struct text input) {
    struct headers head = {0};
    struct in6_addr client, expected;
    for (struct text rest = input; rest.length;)
        headers_add(&head, FORWARDED_FOR_HEADER, text_split(&rest, '\n'));
    if (trusted_proxies_find_client(&proxies, &head, &client))
        check_round_trip(&client);

    /* Nothing that a client writes overrides what the proxies add after it. */
    headers_add(&head, FORWARDED_FOR_HEADER, TEXT("10.128.0.1, fd00::1, 10.127.0.1"));
    CHECK(ip_parse(TEXT("10.128.0.1"), &expected));
    CHECK(trusted_proxies_find_client(&proxies, &head, &client));
    CHECK(IN6_ARE_ADDR_EQUAL(&client, &expected));
    headers_fini(&head);
}

/* A range ends exactly at its prefix. */
static void check_range(struct text input) {
    struct ip_range range;
    if (ip_range_parse(input, &range))
        return;
    for (unsigned bit = 0; bit < 8 * sizeof range.base; bit++) {
        struct in6_addr ip = range.base;
        ip.s6_addr[bit / 8] ^= (uint8_t)(0x80 >> bit % 8);
        CHECK(ip_range_contains(&range, &ip) == (bit >= range.prefix_length));
    }
}

void fuzz_one(struct text input) {
    check_proxy_header(input);
    check_forwarded_for(input);
    check_range(input);
}
