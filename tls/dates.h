/* When the certificates in a context's files are valid. Any thread may use these functions. */
#pragma once

#include "tls/context.h"

#include <stdint.h>

/* One file of one site: its chain, or its CAs. */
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

/* At this moment. Unless all are valid, `cause` names the first that is not, with its date. */
enum tls_validity tls_check_dates(struct tls_certificates certificates, char cause[TLS_CAUSE_SIZE]);

/* When the first of them expires, in seconds since 1970. */
uint64_t tls_earliest_expiry(struct tls_certificates certificates);

bool tls_certificates_equal(struct tls_certificates one, struct tls_certificates other);

/* Whether the two sites have a host name in common. */
bool tls_certificates_share_a_name(struct tls_certificates one, struct tls_certificates other);
