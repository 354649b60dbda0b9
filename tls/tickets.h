/* The keys that encrypt session tickets. All listeners and threads share them.
 *
 * A leaked key decrypts the TLS 1.2 sessions whose tickets used it. So a key encrypts tickets for
 * one hour, decrypts them until they expire, and is then erased. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct ssl_ctx_st;

enum { TLS_TICKET_KEY_LIFETIME_S = 3600, TLS_TICKET_LIFETIME_S = 7200 };

/* Makes a server's context use the keys. Private to tls/. */
bool tls_tickets_attach(struct ssl_ctx_st *openssl);

/* Erases the keys whose last ticket has expired. Handshakes do this too. Call it periodically, so
 * that an idle process keeps no old keys. */
void tls_tickets_erase_old_keys(void);

/* These carry the keys to the new process of an upgrade. The keys keep their ages. */
enum { TLS_TICKET_KEYS_SIZE = 288 };
void tls_tickets_export(uint8_t out[TLS_TICKET_KEYS_SIZE]);
void tls_tickets_import(const uint8_t keys[TLS_TICKET_KEYS_SIZE]);
