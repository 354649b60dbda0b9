/* Queries DNS servers for addresses, through c-ares. Use a client only on its loop's thread. */
#pragma once

#include "rpc/loop/loop.h"
#include "rpc/net/address.h"

struct dns_client;

/* A query for one name and one address family. The owner embeds it. */
struct dns_query {
    void (*on_done)(struct dns_query *query);

    /* Valid from on_done onwards. The owner frees the addresses. */
    struct address_list addresses;
    int ttl_s;
    const char *cause; /* A string literal that says why there are no addresses, or else NULL. */
    bool has_failed;   /* The query got no answer, so the name may still have addresses. */
};

/* `servers` is "IP:PORT,IP:PORT...", or NULL to use resolv.conf. Returns NULL on failure. */
struct dns_client *dns_client_new(struct loop *loop, const char *servers);
/* Drops the queries in flight without calling on_done. Accepts NULL. */
void dns_client_free(struct dns_client *client);

/* `name` ends in a dot, and `family` is AF_INET or AF_INET6. `query` must hold no addresses, and is
 * borrowed until on_done. on_done runs once, possibly from inside this call. */
void dns_query_start(struct dns_client *client, struct dns_query *query, const char *name,
                     int family);
