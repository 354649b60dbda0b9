/* The server's side of one TLS connection, as a filter that never touches a socket. So writing
 * cannot block half-way, and all the records of a loop turn can leave in one system call. */
#pragma once

#include "tls/context.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum { TLS_RECORD_SIZE = 16 << 10 }; /* The most plain text in one record. */

/* Must take all the bytes; false fails the session. Called from any function below. */
typedef bool tls_emit_fn(void *argument, const uint8_t *bytes, size_t length);

struct tls_session *tls_session_new(struct tls_context *context, tls_emit_fn *emit, void *argument);
void tls_session_free(struct tls_session *session);

/* Takes all that came from the peer, advances the handshake, and returns how much plain text it put
 * in `plain`, which needs room for TLS_RECORD_SIZE more than `length`. Sets `*is_over` when the
 * peer closed the session or broke it. */
size_t tls_session_decrypt(struct tls_session *session, const uint8_t *bytes, size_t length,
                           uint8_t *plain, bool *is_over);

/* Only after the handshake, which is over by the time any plain text has arrived. */
bool tls_session_encrypt(struct tls_session *session, const uint8_t *plain, size_t length);

/* Emits close_notify, once, if the session is sound. */
void tls_session_close(struct tls_session *session);

/* Whether ALPN chose HTTP/2. */
bool tls_session_is_http2(const struct tls_session *session);
