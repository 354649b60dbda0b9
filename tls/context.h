/* The certificates that a listener or an upstream presents, and the CAs that it trusts. A context
 * is immutable, and any thread may use, retain or release it. Creating one reads files, so reactors
 * must not do it. */
#pragma once

#include "tls/files.h"

#include <stdbool.h>

struct tls_context;

/* Both constructors enable TLS 1.2 and 1.3. They return the first reference, or NULL on failure. */

/* Creates a server with one identity for each of `files`. A client gets the identity that best
 * matches its SNI name, or else the first. It needs a certificate if that identity has a `ca`.
 * Among equal matches that trust the same CAs, it gets one whose key type it supports. It can
 * resume its session with any identity in this process that trusts the same CAs. */
struct tls_context *tls_context_new_server(const struct tls_files *files, size_t count,
                                           struct tls_failure *failure);
/* Without a `ca`, the client trusts the system's CAs. */
struct tls_context *tls_context_new_client(const struct tls_files *files,
                                           struct tls_failure *failure);

/* The functions below accept NULL. */
struct tls_context *tls_context_retain(struct tls_context *context);
void tls_context_release(struct tls_context *context);
/* True if both contexts present the same certificates and trust the same CAs. */
bool tls_context_equals(const struct tls_context *one, const struct tls_context *other);
/* True if both servers accept the same clients. Their own certificates may differ. */
bool tls_context_trust_equals(const struct tls_context *one, const struct tls_context *other);
