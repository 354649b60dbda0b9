#include "rpc/net/dns.h"

#include <ares.h>
#include <event2/event.h>
#include <limits.h>
#include <stdlib.h>

enum { QUERY_TIMEOUT_MS = 1000 };

struct dns_client {
    struct loop *loop;
    ares_channel channel;
    struct timer timeout;
    struct list sockets;
};

/* Watches one of the sockets that c-ares opens and closes. */
struct dns_socket {
    struct link link;
    struct event *event;
};

static void schedule_timeout(struct dns_client *client) {
    struct timeval wait;
    int64_t due_ns = ares_timeout(client->channel, NULL, &wait)
                         ? loop_after(client->loop, wait.tv_sec * SECOND + wait.tv_usec * 1000)
                         : NEVER;
    timer_start(&client->timeout, client->loop, due_ns);
}

static void on_socket_ready(evutil_socket_t fd, short what, void *argument) {
    struct dns_client *client = argument;
    ares_process_fd(client->channel, what & EV_READ ? fd : ARES_SOCKET_BAD,
                    what & EV_WRITE ? fd : ARES_SOCKET_BAD);
    schedule_timeout(client);
}

static void on_timeout(struct timer *timer) {
    on_socket_ready(ARES_SOCKET_BAD, 0, CONTAINER_OF(timer, struct dns_client, timeout));
}

/* If memory runs out here, the query times out and is retried. */
static void on_socket_state(void *argument, ares_socket_t fd, int wants_read, int wants_write) {
    struct dns_client *client = argument;
    LIST_EACH (link, &client->sockets) {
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
        dns->event = event_new(loop_base(client->loop), fd, (short)(what | EV_PERSIST),
                               on_socket_ready, client);
    if (!dns || !dns->event) {
        free(dns);
        return;
    }
    event_add(dns->event, NULL);
    list_append(&client->sockets, &dns->link);
}

static int copy_addresses(const struct ares_addrinfo *result, struct dns_query *query) {
    for (const struct ares_addrinfo_node *node = result->nodes; node; node = node->ai_next) {
        if (!address_list_add(&query->addresses, address_with_port(node->ai_addr, 0))) {
            address_list_fini(&query->addresses);
            return ARES_ENOMEM;
        }
        query->ttl_s = node->ai_ttl < query->ttl_s ? node->ai_ttl : query->ttl_s;
    }
    for (const struct ares_addrinfo_cname *alias = result->cnames; alias; alias = alias->next)
        query->ttl_s = alias->ttl < query->ttl_s ? alias->ttl : query->ttl_s;
    return query->addresses.count ? ARES_SUCCESS : ARES_ENODATA;
}

static void on_answer(void *argument, int status, int timeouts, struct ares_addrinfo *result) {
    struct dns_query *query = argument;
    if (status == ARES_SUCCESS)
        status = copy_addresses(result, query);
    if (result)
        ares_freeaddrinfo(result);
    if (status == ARES_EDESTRUCTION)
        return;
    query->cause = status == ARES_SUCCESS ? NULL : ares_strerror(status);
    query->has_failed = query->cause && status != ARES_ENOTFOUND && status != ARES_ENODATA;
    query->on_done(query);
}

void dns_query_start(struct dns_client *client, struct dns_query *query, const char *name,
                     int family) {
    *query = (struct dns_query){.on_done = query->on_done, .ttl_s = INT_MAX};
    struct ares_addrinfo_hints hints = {.ai_family = family, .ai_socktype = SOCK_STREAM};
    ares_getaddrinfo(client->channel, name, NULL, &hints, on_answer, query);
    schedule_timeout(client);
}

static int open_channel(struct dns_client *client) {
    struct ares_options options = {.timeout = QUERY_TIMEOUT_MS,
                                   .tries = 2,
                                   .lookups = (char[]){"b"}, /* DNS alone, with no hosts file. */
                                   .sock_state_cb = on_socket_state,
                                   .sock_state_cb_data = client};
    int mask = ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_LOOKUPS | ARES_OPT_SOCK_STATE_CB;
#ifdef ARES_OPT_QUERY_CACHE
    /* The c-ares cache would keep an NXDOMAIN answer for up to an hour. */
    options.qcache_max_ttl = 0;
    mask |= ARES_OPT_QUERY_CACHE;
#endif
#ifdef ARES_OPT_MAXTIMEOUTMS
    /* Newer c-ares waits only 250 ms for a usually fast server, doubles the wait at each try, and
     * drops answers to earlier tries. Its fourth try waits as long as older versions' second. */
    options.tries = 4;
    options.maxtimeout = 2 * QUERY_TIMEOUT_MS;
    mask |= ARES_OPT_MAXTIMEOUTMS;
#endif
    return ares_init_options(&client->channel, &options, mask);
}

struct dns_client *dns_client_new(struct loop *loop, const char *servers) {
    struct dns_client *client = malloc(sizeof *client);
    if (!client)
        return NULL;
    *client = (struct dns_client){.loop = loop, .timeout.on_due = on_timeout};
    if (open_channel(client) != ARES_SUCCESS) {
        free(client);
        return NULL;
    }
    if (!servers || ares_set_servers_ports_csv(client->channel, servers) == ARES_SUCCESS)
        return client;
    dns_client_free(client);
    return NULL;
}

void dns_client_free(struct dns_client *client) {
    if (!client)
        return;
    ares_destroy(client->channel); /* Closes the sockets, which frees their events. */
    timer_stop(&client->timeout);
    free(client);
}
