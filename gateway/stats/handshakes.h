/* Counts clients' TLS handshakes, and logs failed TLS and PROXY ones. Any thread may call these. */
#pragma once

#include "tls/session.h"

struct handshake_counts {
    uint64_t succeeded, failed;
};

/* For tls_session_observe_handshakes. Each cause is logged at most once in ten seconds. */
tls_handshake_fn handshakes_record;

struct handshake_counts handshakes_read(void);

struct socket;
/* Logs a rejected PROXY header, within the same limit. `cause` must be a string literal. */
void handshakes_log_proxy_failure(const struct socket *socket, const char *cause);
