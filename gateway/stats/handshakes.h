/* Counts the TLS handshakes of the process's clients, and logs those that fail. Any thread may use
 * these functions. */
#pragma once

#include "tls/session.h"

struct handshake_counts {
    uint64_t succeeded, failed;
};

/* For tls_session_observe_handshakes. Each cause is logged at most once in ten seconds. */
tls_handshake_fn handshakes_note;

struct handshake_counts handshakes_read(void);
