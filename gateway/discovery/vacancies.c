#include "gateway/discovery/vacancies.h"

#include "gateway/discovery/duplicates.h"

#include <stdlib.h>

/* IPv4 first, then by number, so that the order does not depend on the DNS server's. */
static int compare_addresses(const void *left, const void *right) {
    const struct address *a = &((const struct vacancy *)left)->address;
    const struct address *b = &((const struct vacancy *)right)->address;
    return a->length != b->length ? (a->length < b->length ? -1 : 1) : memcmp(a, b, a->length);
}

/* Keeps one family only: a server with an address of each would otherwise be two shards. So
 * IPv6 addresses wait until the name is known to have no IPv4 one. */
static size_t add_discovered(const struct endpoint_config *config, struct vacancy *out) {
    struct host_answer answer = host_read(config->host, 0);
    size_t count = answer.ipv4_failure ? 0 : answer.count, kept = 0;
    for (size_t i = 0; i < count; i++) {
        struct address found = host_read(config->host, i).address;
        out[i] = (struct vacancy){.config = config,
                                  .address =
                                      address_with_port(&found.any, config->address.location.port)};
        address_format(&out[i].address, out[i].discovered);
    }
    qsort(out, count, sizeof *out, compare_addresses);
    for (size_t i = 0; i < count && out[i].address.length == out[0].address.length; i++)
        if (kept == 0 || compare_addresses(&out[i], &out[kept - 1]) != 0)
            out[kept++] = out[i];
    return kept;
}

static struct vacancy missing(const struct endpoint_config *config, size_t found) {
    struct vacancy vacancy = {.config = config};
    struct host_answer answer = host_read(config->host, 0);
    const char *failure = answer.ipv4_failure ? answer.ipv4_failure : answer.failure;
    if (found)
        snprintf(vacancy.absence, sizeof vacancy.absence,
                 "DNS lists only %zu of the %zu addresses expected", found, config->expect);
    else
        snprintf(vacancy.absence, sizeof vacancy.absence, "its name does not resolve (%s)",
                 failure ? failure : "no answer from DNS");
    return vacancy;
}

static size_t add_vacancies(const struct endpoint_config *config, struct vacancy *out) {
    if (!config->discover.text) {
        *out = (struct vacancy){config, config->address.location.address, .host = config->host};
        return 1;
    }
    size_t found = add_discovered(config, out), count = found;
    while (count < size_max(config->expect, 1))
        out[count++] = missing(config, found);
    return count;
}

/* Answers change only on this thread, so the room that is counted first is enough. */
struct vacancy *vacancies_list(const struct upstream_config *upstream, size_t *count) {
    size_t room = upstream->endpoints.count;
    CHECK(room > 0);
    for (size_t i = 0; i < upstream->endpoints.count; i++) {
        const struct endpoint_config *config = &upstream->endpoints.at[i];
        if (config->discover.text)
            room += size_max(config->expect, host_read(config->host, 0).count);
    }
    struct vacancy *vacancies = calloc(room, sizeof *vacancies);
    *count = 0;
    for (size_t i = 0; vacancies && i < upstream->endpoints.count; i++)
        *count += add_vacancies(&upstream->endpoints.at[i], vacancies + *count);
    if (vacancies && upstream->is_broadcast_to && !duplicates_mark(upstream, vacancies, *count)) {
        free(vacancies);
        return NULL;
    }
    return vacancies;
}
