/* Asks DNS servers for addresses, through c-ares. Use a client only on its loop's thread. */
#pragma once

#include "rpc/loop/loop.h"
#include "rpc/net/address.h"

struct dns_client;

/* The addresses of one name in one family. Its owner embeds it. */
struct dns_query {
    void (*on_done)(struct dns_query *query);

    /* Valid from on_done onwards. The owner frees the addresses. */
    struct address_list addresses;
    int ttl_s;
    const char *cause; /* Why there are none, as a string literal; otherwise NULL. */
    bool has_failed;   /* There was no answer, so the name may have addresses all the same. */
};

/* `servers` is a comma-separated list of IP:PORT, or NULL for those of resolv.conf. NULL on
 * failure. */
struct dns_client *dns_client_new(struct loop *loop, const char *servers);
/* Drops the queries in flight with no on_done. Accepts NULL. */
void dns_client_free(struct dns_client *client);

/* `name` has its final dot, and `family` is AF_INET or AF_INET6. Borrows `query`, which must hold
 * no addresses, until on_done. That fires once, and may fire from inside this call. */
void dns_query_start(struct dns_client *client, struct dns_query *query, const char *name,
                     int family);
