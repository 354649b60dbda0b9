/* Lists the certificate files that a configuration has loaded, and checks their validity dates. */
#pragma once

#include "gateway/config/config.h"
#include "tls/dates.h"

/* A listener's or an upstream's `cert`, `ca` or `client_ca`. Borrows from the configuration. */
struct certificate_file {
    const char *key, *path;
    unsigned line;
    const struct listener_config *listener; /* Exactly one of `listener` and `upstream` is set. */
    const struct upstream_config *upstream;
    struct tls_certificates certificates;
};

typedef void certificate_file_fn(const struct certificate_file *file, void *argument);

void config_each_certificate_file(const struct config *config, certificate_file_fn *visit,
                                  void *argument);

/* Returns false if an invalid file in `next` would replace a valid one in `current`, and adds a
 * line to `errors` for each such file. */
MUST_USE bool config_keeps_valid_certificates(const struct config *next,
                                              const struct config *current, struct string *errors);
