/* Either side of one TLS connection, as a filter that never touches a socket. So writing
 * cannot block half-way, and all the records of a loop turn can leave in one system call. */
#pragma once

#include "tls/context.h"
#include "tls/names.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum { TLS_RECORD_SIZE = 16 << 10 }; /* The most plain text in one record. */

/* Must take all the bytes; false fails the session. Called from any function below. */
typedef bool tls_emit_fn(void *argument, const uint8_t *bytes, size_t length);

/* How a server's handshake ended. The texts last as long as the process. */
struct tls_handshake {
    const char *failure;        /* NULL if it succeeded. */
    const char *failure_prefix; /* What to print before `failure`. */
    void *argument; /* The one given to tls_session_accept; NULL if the session is being freed. */
};

typedef void tls_handshake_fn(const struct tls_handshake *handshake);

/* Has `observer` called once for each session that is accepted, on that session's thread. Call it
 * before there is a second thread. */
void tls_session_observe_handshakes(tls_handshake_fn *observer);

/* A session retains its context. These return NULL if memory ran out. */
struct tls_session *tls_session_accept(struct tls_context *context, tls_emit_fn *emit,
                                       void *argument);
/* Emits the ClientHello. The server's certificate must be for `server_name`, which is a host name
 * or an IP address, and is copied. */
struct tls_session *tls_session_connect(struct tls_context *context, const char *server_name,
                                        bool is_http1, tls_emit_fn *emit, void *argument);
void tls_session_free(struct tls_session *session);

/* Takes all that came from the peer, advances the handshake, and returns how much plain text it put
 * in `plain`, which needs room for TLS_RECORD_SIZE more than `length`. Sets `*is_over` when the
 * peer closed the session or broke it, or memory ran out. */
size_t tls_session_decrypt(struct tls_session *session, const uint8_t *bytes, size_t length,
                           uint8_t *plain, bool *is_over);

/* Whether the handshake is over, as it is by the time any plain text has arrived. */
bool tls_session_is_established(const struct tls_session *session);

/* Only once it is established. */
bool tls_session_encrypt(struct tls_session *session, const uint8_t *plain, size_t length);

/* Emits close_notify, once, if the session is sound. */
void tls_session_close(struct tls_session *session);

/* Whether ALPN chose HTTP/2. */
bool tls_session_is_http2(const struct tls_session *session);

/* For a client whose connection has ended: what TLS had to do with that, as in "its certificate
 * has expired", or NULL. Valid as long as the session. `has_peer_left` says that the peer closed or
 * reset the connection. */
const char *tls_session_failure(struct tls_session *session, bool has_peer_left);

/* For a server: the names in the client's verified certificate, or NULL if it has none.
 * Valid as long as the session. */
const struct tls_names *tls_session_client_names(struct tls_session *session);

/* For a server: whether its sites differ in the clients that they let in. */
bool tls_session_has_mixed_trust(const struct tls_session *session);

/* For a server: false if `host` belongs to a site that demands a client certificate, and this
 * session began at a site that trusts other CAs or none. */
bool tls_session_may_ask_for(const struct tls_session *session, const char *host, size_t length);
