/* Reports the validity dates of a context's certificates. Any thread may call these functions. */
#pragma once

#include "tls/context.h"

#include <stdint.h>

/* Selects one file of one identity: its certificate chain or its CAs. */
struct tls_certificates {
    const struct tls_context *context;
    size_t identity;
    enum tls_file file;
};

enum tls_validity {
    TLS_VALID,
    TLS_PARTLY_VALID, /* Some of the CAs are valid, and some are not. */
    TLS_INVALID,      /* A certificate of the chain is not valid, or none of the CAs is. */
};

/* Checks the current time. Unless TLS_VALID, `cause` names the first invalid certificate. */
enum tls_validity tls_check_dates(struct tls_certificates set, char cause[TLS_CAUSE_SIZE]);

/* Returns the earliest expiry time, in seconds since 1970. */
uint64_t tls_earliest_expiry(struct tls_certificates set);

bool tls_certificates_equal(struct tls_certificates one, struct tls_certificates other);

/* True if the two identities have a host name in common. */
bool tls_certificates_share_a_name(struct tls_certificates one, struct tls_certificates other);
