#include "gateway/discovery/resolved_endpoints.h"

#include <stdlib.h>

/* IPv4 first, then by number, so that the order does not depend on the DNS server's. */
static int compare_addresses(const void *left, const void *right) {
    const struct address *a = &((const struct resolved_endpoint *)left)->address;
    const struct address *b = &((const struct resolved_endpoint *)right)->address;
    return a->length != b->length ? (a->length < b->length ? -1 : 1) : memcmp(a, b, a->length);
}

/* Keeps one family only: a server with an address of each would otherwise be two shards. So
 * IPv6 addresses wait until the name is known to have no IPv4 one. */
static size_t add_discovered(const struct endpoint_config *config, struct resolved_endpoint *out) {
    struct host_answer answer = host_read(config->host, 0);
    size_t count = answer.ipv4_failure ? 0 : answer.count, kept = 0;
    for (size_t i = 0; i < count; i++) {
        struct address found = host_read(config->host, i).address;
        out[i] = (struct resolved_endpoint){
            .config = config,
            .address = address_with_port(&found.any, config->address.location.port)};
        address_format(&out[i].address, out[i].discovered);
    }
    qsort(out, count, sizeof *out, compare_addresses);
    for (size_t i = 0; i < count && out[i].address.length == out[0].address.length; i++)
        if (kept == 0 || compare_addresses(&out[i], &out[kept - 1]) != 0)
            out[kept++] = out[i];
    return kept;
}

static struct resolved_endpoint missing(const struct endpoint_config *config, size_t found) {
    struct resolved_endpoint resolved = {.config = config};
    struct host_answer answer = host_read(config->host, 0);
    const char *failure = answer.ipv4_failure ? answer.ipv4_failure : answer.failure;
    if (found)
        snprintf(resolved.absence, sizeof resolved.absence,
                 "DNS lists only %zu of the %zu addresses expected", found, config->expect);
    else
        snprintf(resolved.absence, sizeof resolved.absence, "its name does not resolve (%s)",
                 failure ? failure : "no answer from DNS");
    return resolved;
}

static size_t add_resolved_endpoints(const struct endpoint_config *config,
                                     struct resolved_endpoint *out) {
    if (!config->discover.text) {
        *out = (struct resolved_endpoint){config, config->address.location.address,
                                          .host = config->host};
        return 1;
    }
    size_t found = add_discovered(config, out), count = found;
    while (count < size_max(config->expect, 1))
        out[count++] = missing(config, found);
    return count;
}

/* Answers change only on this thread, so the room that is counted first is enough. */
struct resolved_endpoint *resolved_endpoints_list(const struct upstream_config *upstream,
                                                  size_t *count) {
    size_t room = upstream->endpoints.count;
    CHECK(room > 0);
    for (size_t i = 0; i < upstream->endpoints.count; i++) {
        const struct endpoint_config *config = &upstream->endpoints.at[i];
        if (config->discover.text)
            room += size_max(config->expect, host_read(config->host, 0).count);
    }
    struct resolved_endpoint *resolved_endpoints = calloc(room, sizeof *resolved_endpoints);
    *count = 0;
    for (size_t i = 0; resolved_endpoints && i < upstream->endpoints.count; i++)
        *count += add_resolved_endpoints(&upstream->endpoints.at[i], resolved_endpoints + *count);
    return resolved_endpoints;
}
