/* The keys that seal session tickets. All the process's listeners share them, on any thread.
 *
 * Whoever learns a key can decrypt the TLS 1.2 sessions that it sealed. So a key seals tickets for
 * an hour, opens them for as long as they last, and is then erased. */
#pragma once

#include <stdbool.h>

struct ssl_ctx_st;

enum { TLS_TICKET_KEY_LIFETIME_S = 3600, TLS_TICKET_LIFETIME_S = 7200 };

/* Makes a server's context use the keys. Private to tls/. */
bool tls_tickets_attach(struct ssl_ctx_st *openssl);

/* Erases the keys whose last ticket has expired. Each handshake does so too; call this now and then
 * so that an idle process keeps none. */
void tls_tickets_erase_old_keys(void);
