#include "rpc/net/resolver.h"

#include "rpc/base/log.h"
#include "rpc/base/name_table.h"

#include <ares.h>
#include <event2/event.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
    QUERY_TIMEOUT_MS = 1000,
    QUERY_TRIES = 2,
    /* The hosts file gives a TTL of zero. The floor is also the wait after a failure. */
    SHORTEST_TTL_S = 2,
    LONGEST_TTL_S = 300,
};

struct resolver {
    struct loop *loop;
    ares_channel channel;
    struct timer timeout;
    struct list hosts, sockets;
    struct name_table hosts_by_name[FAMILY_IPV6 + 1];
    void (*on_change)(void *);
    void *argument;
};

struct host {
    struct link link;
    struct resolver *resolver;
    struct timer renewal;
    enum family family;
    atomic_size_t references; /* The resolver has one. */
    struct {
        pthread_mutex_t lock;
        struct address *addresses;
        size_t count;
        const char *failure;
    } shared; /* Any thread, holding `lock`. */
    char name[];
};

/* c-ares opens and closes these. */
struct dns_socket {
    struct link link;
    struct event *event;
};

static void schedule_timeout(struct resolver *resolver) {
    struct timeval wait;
    int64_t due_ns = ares_timeout(resolver->channel, NULL, &wait)
                         ? loop_after(resolver->loop, wait.tv_sec * SECOND + wait.tv_usec * 1000)
                         : NEVER;
    timer_start(&resolver->timeout, resolver->loop, due_ns);
}

static void on_socket_ready(evutil_socket_t fd, short what, void *argument) {
    struct resolver *resolver = argument;
    ares_process_fd(resolver->channel, what & EV_READ ? fd : ARES_SOCKET_BAD,
                    what & EV_WRITE ? fd : ARES_SOCKET_BAD);
    schedule_timeout(resolver);
}

static void on_timeout(struct timer *timer) {
    on_socket_ready(ARES_SOCKET_BAD, 0, CONTAINER_OF(timer, struct resolver, timeout));
}

/* If memory runs out here, the query times out and is asked again. */
static void on_socket_state(void *argument, ares_socket_t fd, int wants_read, int wants_write) {
    struct resolver *resolver = argument;
    LIST_EACH (link, &resolver->sockets) {
        struct dns_socket *dns = CONTAINER_OF(link, struct dns_socket, link);
        if (event_get_fd(dns->event) == fd) {
            link_remove(link);
            event_free(dns->event);
            free(dns);
        }
    }
    short what = (short)((wants_read ? EV_READ : 0) | (wants_write ? EV_WRITE : 0));
    struct dns_socket *dns = what ? calloc(1, sizeof *dns) : NULL;
    if (dns)
        dns->event = event_new(loop_base(resolver->loop), fd, (short)(what | EV_PERSIST),
                               on_socket_ready, resolver);
    if (!dns || !dns->event) {
        free(dns);
        return;
    }
    event_add(dns->event, NULL);
    list_append(&resolver->sockets, &dns->link);
}

/* Returns how many, and lowers `*ttl_s` to the shortest of theirs. */
static size_t copy_addresses(const struct ares_addrinfo *result, struct address **out, int *ttl_s) {
    size_t room = 0, count = 0, of_family[2] = {0};
    const struct ares_addrinfo_node *node;
    for (node = result->nodes; node && room < LENGTH(of_family) * HOST_ADDRESSES;
         node = node->ai_next)
        room++;
    *out = room ? calloc(room, sizeof **out) : NULL;
    if (!*out)
        return 0;
    for (node = result->nodes; node; node = node->ai_next) {
        if (++of_family[node->ai_family == AF_INET6] > HOST_ADDRESSES)
            continue;
        (*out)[count++] = address_with_port(node->ai_addr, 0);
        *ttl_s = node->ai_ttl < *ttl_s ? node->ai_ttl : *ttl_s;
    }
    for (const struct ares_addrinfo_cname *alias = result->cnames; alias; alias = alias->next)
        *ttl_s = alias->ttl < *ttl_s ? alias->ttl : *ttl_s;
    return count;
}

static void on_answer(void *argument, int status, int timeouts, struct ares_addrinfo *result) {
    struct host *host = argument;
    struct resolver *resolver = host->resolver;
    struct address *addresses = NULL;
    int ttl_s = LONGEST_TTL_S;
    if (status == ARES_EDESTRUCTION)
        return;
    size_t count = result ? copy_addresses(result, &addresses, &ttl_s) : 0;
    if (result)
        ares_freeaddrinfo(result);
    if (count == 0 || ttl_s < SHORTEST_TTL_S)
        ttl_s = SHORTEST_TTL_S;
    timer_start_in(&host->renewal, resolver->loop, ttl_s * SECOND);

    /* Only this thread writes these fields, so it reads them with no lock. */
    const char *failure =
        count ? NULL : ares_strerror(status == ARES_SUCCESS ? ARES_ENODATA : status);
    if (failure && !host->shared.failure && host->shared.count)
        log_line("%s no longer resolves (%s): keeping its last addresses", host->name, failure);
    bool is_news = count ? count != host->shared.count || memcmp(addresses, host->shared.addresses,
                                                                 count * sizeof *addresses) != 0
                         : host->shared.count == 0;
    struct address *stale = count ? host->shared.addresses : NULL;
    pthread_mutex_lock(&host->shared.lock);
    host->shared.failure = failure;
    if (count) {
        host->shared.addresses = addresses;
        host->shared.count = count;
    }
    pthread_mutex_unlock(&host->shared.lock);
    free(stale);
    if (is_news)
        resolver->on_change(resolver->argument);
}

static void forget(struct host *host) {
    link_remove(&host->link);
    name_table_remove(&host->resolver->hosts_by_name[host->family], text_of(host->name));
    timer_stop(&host->renewal);
    host_release(host);
}

static void on_renewal(struct timer *timer) {
    static const int families[] = {
        [FAMILY_ANY] = AF_UNSPEC, [FAMILY_IPV4] = AF_INET, [FAMILY_IPV6] = AF_INET6};
    struct host *host = CONTAINER_OF(timer, struct host, renewal);
    if (atomic_load(&host->references) == 1) {
        forget(host);
        return;
    }
    struct ares_addrinfo_hints hints = {.ai_family = families[host->family],
                                        .ai_socktype = SOCK_STREAM};
    ares_getaddrinfo(host->resolver->channel, host->name, NULL, &hints, on_answer, host);
    schedule_timeout(host->resolver);
}

struct resolver *resolver_new(struct loop *loop, const char *servers, void (*on_change)(void *),
                              void *argument) {
    struct resolver *resolver = malloc(sizeof *resolver);
    if (!resolver)
        return NULL;
    *resolver = (struct resolver){
        .loop = loop, .timeout.on_due = on_timeout, .on_change = on_change, .argument = argument};
    struct ares_options options = {.timeout = QUERY_TIMEOUT_MS,
                                   .tries = QUERY_TRIES,
                                   .sock_state_cb = on_socket_state,
                                   .sock_state_cb_data = resolver};
    int mask = ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB;
    if (ares_init_options(&resolver->channel, &options, mask) != ARES_SUCCESS) {
        free(resolver);
        return NULL;
    }
    if (servers && ares_set_servers_ports_csv(resolver->channel, servers) != ARES_SUCCESS) {
        resolver_free(resolver);
        return NULL;
    }
    return resolver;
}

void resolver_free(struct resolver *resolver) {
    if (!resolver)
        return;
    ares_destroy(resolver->channel); /* Closes its sockets, which frees their events. */
    timer_stop(&resolver->timeout);
    LIST_EACH (link, &resolver->hosts)
        forget(CONTAINER_OF(link, struct host, link));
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
    host->renewal.on_due = on_renewal;
    pthread_mutex_init(&host->shared.lock, NULL);
    list_append(&resolver->hosts, &host->link);
    timer_start(&host->renewal, resolver->loop, loop_now(resolver->loop));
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
    free(host->shared.addresses);
    free(host);
}

struct host_answer host_read(struct host *host, size_t index) {
    pthread_mutex_lock(&host->shared.lock);
    struct host_answer answer = {.count = host->shared.count};
    if (answer.count)
        answer.address = host->shared.addresses[index % answer.count];
    else
        answer.failure = host->shared.failure;
    pthread_mutex_unlock(&host->shared.lock);
    return answer;
}
