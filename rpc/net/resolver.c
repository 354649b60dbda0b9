#include "rpc/net/resolver.h"

#include "rpc/base/file.h"
#include "rpc/base/log.h"
#include "rpc/base/name_table.h"
#include "rpc/net/dns.h"
#include "rpc/net/name_files.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    /* The shortest TTL also applies to the hosts file, and is the retry delay after a failure. */
    SHORTEST_TTL_S = 2,
    LONGEST_TTL_S = 300,
    /* How long a name's first IPv4 addresses wait for the IPv6 query, which some networks drop. */
    IPV6_WAIT_MS = 500,
    LARGEST_FILE = 64 << 20,
};

enum { IPV4, IPV6, FAMILIES };
static const int socket_families[FAMILIES] = {AF_INET, AF_INET6};

/* A search tries places in order: the hosts file, then each name from the search list. */
enum { NOWHERE, HOSTS_FILE, FIRST_DNS_NAME };

struct resolver {
    struct loop *loop;
    struct dns_client *dns;
    struct search_list search_list;
    struct list hosts;
    struct name_table hosts_by_name[FAMILY_IPV6 + 1];
    void (*on_change)(void *);
    void *argument;
};

struct host_query {
    struct dns_query dns;
    struct host *host;
};

struct host {
    struct link link;
    struct resolver *resolver;
    struct timer refresh; /* Runs between searches. */
    enum family family;
    size_t source;            /* The place that the addresses came from. */
    atomic_size_t references; /* The resolver holds one reference. */
    struct {
        size_t place, queries_in_flight;
        struct host_query queries[FAMILIES]; /* The results from `place`. */
        struct task step;                    /* Runs once all those queries are done. */
        struct timer ipv6_wait;
        const char *cause; /* Why the places so far gave no address. */
        bool has_failed;   /* A query to one of those places failed. */
    } search;
    struct {
        pthread_mutex_t lock;
        struct address_list addresses[FAMILIES];
        const char *failure, *ipv4_failure;
    } shared; /* Guarded by `lock`. Only the resolver's thread writes, so it reads unlocked. */
    char name[];
};

static bool wants(const struct host *host, size_t family) {
    return host->family != (family == IPV4 ? FAMILY_IPV6 : FAMILY_IPV4);
}

static struct dns_query *query_of(struct host *host, size_t family) {
    return &host->search.queries[family].dns;
}

static void clear_queries(struct host *host) {
    for (size_t i = 0; i < FAMILIES; i++) {
        struct dns_query *query = query_of(host, i);
        address_list_fini(&query->addresses);
        *query = (struct dns_query){.on_done = query->on_done};
    }
}

/* A missing or forbidden file counts as empty. Returns zero or an errno value. */
static int read_system_file(const char *path, struct string *out) {
    int error = file_read(path, LARGEST_FILE, out);
    return error == ENOENT || error == EACCES ? 0 : error;
}

/* Ending a search. */

static void end_search(struct host *host, const char *failure, int ttl_s, bool has_changed) {
    struct resolver *resolver = host->resolver;
    clear_queries(host);
    if (failure && !host->shared.failure && host->source != NOWHERE)
        log_line("%s no longer resolves (%s): keeping its last addresses", host->name, failure);
    pthread_mutex_lock(&host->shared.lock);
    host->shared.failure = failure;
    pthread_mutex_unlock(&host->shared.lock);
    if (failure || ttl_s < SHORTEST_TTL_S)
        ttl_s = SHORTEST_TTL_S;
    timer_start_in(&host->refresh, resolver->loop, ttl_s * SECOND);
    if (has_changed)
        resolver->on_change(resolver->argument);
}

static void fail_search(struct host *host, const char *cause) {
    end_search(host, cause, 0, host->source == NOWHERE);
}

static bool lists_equal(const struct address_list *a, const struct address_list *b) {
    for (size_t i = 0; i < a->count && i < b->count; i++)
        if (!address_equals(&a->at[i], &b->at[i]))
            return false;
    return a->count == b->count;
}

/* If one family's query failed, that family keeps its earlier addresses from the same place. */
static void publish(struct host *host) {
    const char *failure = NULL;
    const struct dns_query *ipv4 = query_of(host, IPV4);
    bool is_ipv4_unknown =
        ipv4->has_failed && (host->source == NOWHERE || host->shared.ipv4_failure);
    int ttl_s = is_ipv4_unknown ? SHORTEST_TTL_S : LONGEST_TTL_S;
    bool has_changed = is_ipv4_unknown != (host->shared.ipv4_failure != NULL);
    pthread_mutex_lock(&host->shared.lock);
    host->shared.ipv4_failure = is_ipv4_unknown ? ipv4->cause : NULL;
    for (size_t i = 0; i < FAMILIES; i++) {
        struct dns_query *query = query_of(host, i);
        struct address_list previous = host->shared.addresses[i];
        if (query->has_failed && host->source == host->search.place) {
            failure = previous.count ? query->cause : failure;
            continue;
        }
        if (query->addresses.count && query->ttl_s < ttl_s)
            ttl_s = query->ttl_s;
        has_changed |= !lists_equal(&previous, &query->addresses);
        host->shared.addresses[i] = query->addresses;
        query->addresses = previous;
    }
    pthread_mutex_unlock(&host->shared.lock);
    host->source = host->search.place;
    end_search(host, failure, ttl_s, has_changed);
}

/* Searching. */

static size_t count_found(struct host *host) {
    return query_of(host, IPV4)->addresses.count + query_of(host, IPV6)->addresses.count;
}

static void find_in(struct host *host, struct text hosts, struct text name, bool is_readable) {
    for (size_t i = 0; i < FAMILIES; i++) {
        struct dns_query *query = query_of(host, i);
        if (!wants(host, i))
            continue;
        query->has_failed =
            !is_readable || !hosts_file_find(hosts, name, socket_families[i], &query->addresses);
        query->cause = query->has_failed ? "/etc/hosts cannot be read" : NULL;
        if (query->has_failed)
            address_list_fini(&query->addresses);
    }
}

static void query_hosts_file(struct host *host) {
    struct string file = {0};
    bool is_readable = read_system_file("/etc/hosts", &file) == 0;
    find_in(host, string_text(&file), text_of(host->name), is_readable);
    string_fini(&file);
    if (!count_found(host) && name_is_localhost(text_of(host->name)))
        find_in(host, TEXT("127.0.0.1 localhost\n::1 localhost"), TEXT("localhost"), true);
    loop_defer(host->resolver->loop, &host->search.step);
}

/* Publishes the IPv4 addresses early. The search continues, and publishes again when it ends. */
static void on_ipv6_wait_over(struct timer *timer) {
    struct host *host = CONTAINER_OF(timer, struct host, search.ipv6_wait);
    struct address_list copy = query_of(host, IPV4)->addresses;
    if (!(copy.at = malloc(copy.count * sizeof *copy.at)))
        return;
    memcpy(copy.at, query_of(host, IPV4)->addresses.at, copy.count * sizeof *copy.at);
    pthread_mutex_lock(&host->shared.lock);
    host->shared.addresses[IPV4] = copy;
    pthread_mutex_unlock(&host->shared.lock);
    host->source = host->search.place;
    host->resolver->on_change(host->resolver->argument);
}

static void on_query_done(struct dns_query *query) {
    struct host *host = CONTAINER_OF(query, struct host_query, dns)->host;
    struct loop *loop = host->resolver->loop;
    timer_stop(&host->search.ipv6_wait);
    if (--host->search.queries_in_flight == 0)
        loop_defer(loop, &host->search.step);
    else if (host->source == NOWHERE && query_of(host, IPV4)->addresses.count)
        timer_start_in(&host->search.ipv6_wait, loop, IPV6_WAIT_MS * MILLISECOND);
}

/* Each family has its own query, because c-ares hides the failure of one query in a pair. */
static void query_next_name(struct host *host) {
    struct resolver *resolver = host->resolver;
    char name[ABSOLUTE_NAME_SIZE];
    size_t index = ++host->search.place - FIRST_DNS_NAME;
    if (!search_list_name(&resolver->search_list, text_of(host->name), index, name)) {
        fail_search(host, host->search.cause);
        return;
    }
    clear_queries(host);
    host->search.queries_in_flight = host->family == FAMILY_ANY ? FAMILIES : 1;
    for (size_t i = 0; i < FAMILIES; i++)
        if (wants(host, i))
            dns_query_start(resolver->dns, query_of(host, i), name, socket_families[i]);
}

/* Keeps the first failed query's cause, which is more useful than "not found" from other places. */
static void record_cause(struct host *host, const struct dns_query *query) {
    if (!query->cause || host->search.has_failed)
        return;
    host->search.cause = query->cause;
    host->search.has_failed = query->has_failed;
}

static void on_step(struct task *task) {
    struct host *host = CONTAINER_OF(task, struct host, search.step);
    const struct dns_query *ipv4 = query_of(host, IPV4), *ipv6 = query_of(host, IPV6);
    const struct dns_query *failed = ipv4->has_failed ? ipv4 : ipv6->has_failed ? ipv6 : NULL;
    bool is_source = host->search.place == host->source;
    record_cause(host, ipv4);
    record_cause(host, ipv6);
    if (count_found(host) && (is_source || host->source == NOWHERE || !ipv4->has_failed))
        publish(host);
    else if (failed && (is_source || count_found(host)))
        fail_search(host, failed->cause);
    else
        query_next_name(host);
}

static void remove_host(struct host *host) {
    link_remove(&host->link);
    name_table_remove(&host->resolver->hosts_by_name[host->family], text_of(host->name));
    timer_stop(&host->refresh);
    timer_stop(&host->search.ipv6_wait);
    task_cancel(&host->search.step);
    clear_queries(host);
    host_release(host);
}

static void on_refresh(struct timer *timer) {
    struct host *host = CONTAINER_OF(timer, struct host, refresh);
    if (atomic_load(&host->references) == 1) {
        remove_host(host);
        return;
    }
    host->search.place = HOSTS_FILE;
    host->search.cause = "it is too long";
    host->search.has_failed = false;
    query_hosts_file(host);
}

/* Starting and ending. */

static struct text environment_variable(const char *name) {
    const char *value = secure_getenv(name);
    return value ? text_of(value) : (struct text){0};
}

static bool load_search_list(struct search_list *list) {
    char hostname[HOST_NAME_MAX + 1] = "";
    struct string file = {0};
    bool is_loaded = read_system_file("/etc/resolv.conf", &file) == 0 &&
                     gethostname(hostname, sizeof hostname) == 0 &&
                     search_list_init(list, &(struct search_settings){
                                                .resolv_conf = string_text(&file),
                                                .localdomain = environment_variable("LOCALDOMAIN"),
                                                .res_options = environment_variable("RES_OPTIONS"),
                                                .hostname = text_of(hostname),
                                            });
    string_fini(&file);
    return is_loaded;
}

struct resolver *resolver_new(struct loop *loop, const char *servers, void (*on_change)(void *),
                              void *argument) {
    struct resolver *resolver = malloc(sizeof *resolver);
    if (!resolver)
        return NULL;
    *resolver = (struct resolver){.loop = loop,
                                  .dns = dns_client_new(loop, servers),
                                  .on_change = on_change,
                                  .argument = argument};
    if (resolver->dns && load_search_list(&resolver->search_list))
        return resolver;
    resolver_free(resolver);
    return NULL;
}

void resolver_free(struct resolver *resolver) {
    if (!resolver)
        return;
    dns_client_free(resolver->dns); /* First, because DNS borrows the hosts' queries. */
    LIST_EACH (link, &resolver->hosts)
        remove_host(CONTAINER_OF(link, struct host, link));
    search_list_fini(&resolver->search_list);
    free(resolver);
}

struct host *resolver_host(struct resolver *resolver, struct text name, enum family family) {
    struct name_table *table = &resolver->hosts_by_name[family];
    struct host *host = name_table_find(table, name);
    if (host)
        return host_retain(host);
    if (!(host = calloc(1, sizeof *host + name.length + 1)))
        return NULL;
    memcpy(host->name, name.data, name.length);
    if (!name_table_add(table, text_of(host->name), host)) {
        free(host);
        return NULL;
    }
    host->resolver = resolver;
    host->family = family;
    host->references = 2;
    host->refresh.on_due = on_refresh;
    host->search.ipv6_wait.on_due = on_ipv6_wait_over;
    host->search.step.run = on_step;
    for (size_t i = 0; i < FAMILIES; i++)
        host->search.queries[i] = (struct host_query){.dns.on_done = on_query_done, .host = host};
    pthread_mutex_init(&host->shared.lock, NULL);
    list_append(&resolver->hosts, &host->link);
    timer_start(&host->refresh, resolver->loop, loop_now(resolver->loop));
    return host;
}

struct host *host_retain(struct host *host) {
    atomic_fetch_add(&host->references, 1);
    return host;
}

void host_release(struct host *host) {
    if (!host || atomic_fetch_sub(&host->references, 1) > 1)
        return;
    pthread_mutex_destroy(&host->shared.lock);
    for (size_t i = 0; i < FAMILIES; i++)
        address_list_fini(&host->shared.addresses[i]);
    free(host);
}

/* Alternates the families (RFC 8305 §4), so that an unreachable family does not hide the other. */
static struct address interleaved(const struct address_list lists[FAMILIES], size_t index) {
    size_t pairs = size_min(lists[IPV4].count, lists[IPV6].count);
    if (index < pairs * FAMILIES)
        return lists[index % FAMILIES].at[index / FAMILIES];
    return lists[lists[IPV4].count > pairs ? IPV4 : IPV6].at[index - pairs];
}

struct host_answer host_read(struct host *host, size_t index) {
    pthread_mutex_lock(&host->shared.lock);
    const struct address_list *lists = host->shared.addresses;
    struct host_answer answer = {.count = lists[IPV4].count + lists[IPV6].count,
                                 .ipv4_failure = host->shared.ipv4_failure};
    if (answer.count)
        answer.address = interleaved(lists, index % answer.count);
    else
        answer.failure = host->shared.failure;
    pthread_mutex_unlock(&host->shared.lock);
    return answer;
}
