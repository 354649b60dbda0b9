/* The sections `tls` and `auth`, and the files that they name. */
#pragma once

#include "gateway/config/loader.h"

extern const struct section listener_tls_section, upstream_tls_section, auth_section;

/* Makes its TLS context. */
void check_listener(struct loader *loader, void *item);

/* Reads the upstreams' certificates and the routes' tokens, once all the sections have been read.
 */
void read_secrets(struct loader *loader);
void release_secrets(struct config *config);
