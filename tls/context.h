/* What a listener or an upstream presents and trusts. A context is immutable once made, and any
 * thread may use, retain or release it. Making one reads files, so it is not for reactors. */
#pragma once

#include "tls/files.h"

#include <stdbool.h>

struct tls_context;

/* Both kinds speak TLS 1.2 and 1.3. They return the first reference, or NULL on failure. */

/* A server with one or more sites. A client gets the site whose certificate best fits the name that
 * it asks for, or else the first, and needs a certificate if that site has a `ca`. Of sites that
 * fit equally well and trust the same CAs, it gets one whose type of key it supports. It can resume
 * its session with any context of this process, at a site that trusts the same CAs. */
struct tls_context *tls_context_new_server(const struct tls_files *files, size_t count,
                                           struct tls_failure *failure);
/* Without a `ca`, it trusts the system's. */
struct tls_context *tls_context_new_client(const struct tls_files *files,
                                           struct tls_failure *failure);

/* These take NULL too. */
struct tls_context *tls_context_retain(struct tls_context *context);
void tls_context_release(struct tls_context *context);
/* Whether both present the same certificates and trust the same CAs. */
bool tls_context_equals(const struct tls_context *one, const struct tls_context *other);
/* Whether a client that one server has let in is as welcome at the other, whatever they present. */
bool tls_context_admits_alike(const struct tls_context *one, const struct tls_context *other);
