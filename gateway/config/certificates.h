/* The files of certificates that a configuration has loaded, and whether their dates allow them. */
#pragma once

#include "gateway/config/loader.h"
#include "tls/dates.h"

/* A `cert`, `ca` or `client_ca` of a listener or an upstream. It borrows from the configuration. */
struct certificate_file {
    const char *key, *path;
    unsigned line;
    const struct listener_config *listener; /* Either this is NULL, or `upstream` is. */
    const struct upstream_config *upstream;
    struct tls_certificates certificates;
};

typedef void certificate_file_fn(const struct certificate_file *file, void *argument);

void config_each_certificate_file(const struct config *config, certificate_file_fn *visit,
                                  void *argument);

/* Warns of each file with a certificate that has expired, or is not yet valid. */
void warn_of_certificate_dates(struct loader *loader);

/* Adds a line to `errors` for each file of `next` that is not valid now and would replace one of
 * `current` that is. Returns whether there is none. */
MUST_USE bool config_keeps_valid_certificates(const struct config *next,
                                              const struct config *current, struct string *errors);
