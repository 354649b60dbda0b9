#include "gateway/discovery/resolved_endpoints.h"

#include <stdlib.h>

/* Sorts IPv4 first, then by number, so that the order does not depend on the DNS server. */
static int compare_addresses(const void *left, const void *right) {
    const struct address *a = &((const struct resolved_endpoint *)left)->address;
    const struct address *b = &((const struct resolved_endpoint *)right)->address;
    return a->length != b->length ? (a->length < b->length ? -1 : 1) : memcmp(a, b, a->length);
}

/* Keeps only one address family, or a server with an address of each would be two shards. IPv6
 * addresses are used only once the name is known to have no IPv4 address. */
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

static struct resolved_endpoint missing_endpoint(const struct endpoint_config *config,
                                                 size_t found) {
    struct resolved_endpoint resolved = {.config = config};
    struct host_answer answer = host_read(config->host, 0);
    const char *failure = answer.ipv4_failure ? answer.ipv4_failure : answer.failure;
    if (found)
        snprintf(resolved.missing_reason, sizeof resolved.missing_reason,
                 "DNS lists only %zu of the %zu addresses expected", found, config->expect);
    else
        snprintf(resolved.missing_reason, sizeof resolved.missing_reason,
                 "its name does not resolve (%s)", failure ? failure : "no answer from DNS");
    return resolved;
}

static size_t add_endpoints(const struct endpoint_config *config, struct resolved_endpoint *out) {
    if (!config->discover.text) {
        *out = (struct resolved_endpoint){config, config->address.location.address,
                                          .host = config->host};
        return 1;
    }
    size_t found = add_discovered(config, out), count = found;
    while (count < size_max(config->expect, 1))
        out[count++] = missing_endpoint(config, found);
    return count;
}

/* DNS answers change only on this thread, so the capacity that is counted first is enough. */
struct resolved_endpoint *resolved_endpoints_list(const struct upstream_config *upstream,
                                                  size_t *count) {
    size_t capacity = upstream->endpoints.count;
    CHECK(capacity > 0);
    for (size_t i = 0; i < upstream->endpoints.count; i++) {
        const struct endpoint_config *config = &upstream->endpoints.at[i];
        if (config->discover.text)
            capacity += size_max(config->expect, host_read(config->host, 0).count);
    }
    struct resolved_endpoint *list = calloc(capacity, sizeof *list);
    *count = 0;
    for (size_t i = 0; list && i < upstream->endpoints.count; i++)
        *count += add_endpoints(&upstream->endpoints.at[i], list + *count);
    return list;
}
