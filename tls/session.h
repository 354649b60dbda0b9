/* The client or server side of one TLS connection, as a filter that never touches a socket. So a
 * write cannot block half-way, and one system call can send all the records of a loop turn. */
#pragma once

#include "tls/context.h"
#include "tls/names.h"

#include <stdint.h>

enum { TLS_RECORD_SIZE = 16 << 10 }; /* The most plain text in one record. */

/* Any function below may call this with its output. Take every byte, or return false to fail. */
typedef bool tls_emit_fn(void *argument, const uint8_t *bytes, size_t length);

/* How a server's handshake ended. The strings are static. */
struct tls_handshake {
    const char *failure;        /* NULL if it succeeded. */
    const char *failure_prefix; /* What to print before `failure`. */
    void *argument; /* As passed to tls_session_accept, or NULL if the session is being freed. */
};

typedef void tls_handshake_fn(const struct tls_handshake *handshake);

/* Sets a function to call once for each accepted session, on that session's thread. Call this
 * before starting a second thread. */
void tls_session_observe_handshakes(tls_handshake_fn *observer);

/* A session retains its context. These return NULL if memory ran out. */
struct tls_session *tls_session_accept(struct tls_context *context, tls_emit_fn *emit,
                                       void *argument);
/* Emits the ClientHello. The server's certificate must be for `server_name`, which is a host name
 * or an IP address, and is copied. */
struct tls_session *tls_session_connect(struct tls_context *context, const char *server_name,
                                        bool is_http1, tls_emit_fn *emit, void *argument);
void tls_session_free(struct tls_session *session);

/* Consumes all of `bytes`, advances the handshake, and returns the length written to `plain`.
 * `plain` must hold `length` + TLS_RECORD_SIZE bytes. Sets `*is_over` if the peer closed the
 * session, the session failed, or memory ran out. */
size_t tls_session_decrypt(struct tls_session *session, const uint8_t *bytes, size_t length,
                           uint8_t *plain, bool *is_over);

/* True once the handshake has finished, which is always so after plain text has arrived. */
bool tls_session_is_established(const struct tls_session *session);

/* The session must be established. */
bool tls_session_encrypt(struct tls_session *session, const uint8_t *plain, size_t length);

/* Emits close_notify once, unless the session has failed. */
void tls_session_close(struct tls_session *session);

/* True if ALPN chose HTTP/2. */
bool tls_session_is_http2(const struct tls_session *session);

/* For a client whose connection has ended: returns the TLS cause, such as "its certificate has
 * expired", or NULL. The session owns the string. Set `has_peer_closed` if the peer closed or reset
 * the connection. */
const char *tls_session_failure(struct tls_session *session, bool has_peer_closed);

/* For a server: returns the verified client's names, which the session owns, or NULL. */
const struct tls_names *tls_session_client_names(struct tls_session *session);

/* For a server: true if the client presented a certificate, which the handshake has verified. The
 * next two functions need one, and fail only when memory runs out. */
bool tls_session_has_client_certificate(const struct tls_session *session);
/* Returns the subject in printable ASCII (RFC 2253), which the caller frees, or NULL. */
char *tls_session_client_subject(const struct tls_session *session);
enum { TLS_HASH_SIZE = 32 };
/* Computes the SHA-256 of the certificate's DER. */
bool tls_session_client_hash(const struct tls_session *session, uint8_t out[TLS_HASH_SIZE]);

/* For a server: true if the context's identities do not all trust the same CAs. */
bool tls_session_has_mixed_trust(const struct tls_session *session);

/* For a server: false if the identity for `host` requires a client certificate, and this session's
 * handshake used an identity that trusts other CAs or none. */
bool tls_session_allows_host(const struct tls_session *session, const char *host, size_t length);
