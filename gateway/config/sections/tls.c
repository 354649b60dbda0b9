/* The `tls` sections of listeners and upstreams, and the TLS contexts made from them. */
#include "gateway/config/sections/sections.h"

#include <arpa/inet.h>

enum { MAX_HOST_LENGTH = 253 };

static void report_failure(struct loader *loader, const struct config_item *item,
                           const struct tls_files *files, const char *ca_key,
                           const struct tls_failure *failure) {
    const char *keys[] = {
        [TLS_FILE_CERTIFICATE] = "cert", [TLS_FILE_KEY] = "key", [TLS_FILE_CA] = ca_key};
    const char *const *paths[] = {[TLS_FILE_CERTIFICATE] = &files->cert,
                                  [TLS_FILE_KEY] = &files->key,
                                  [TLS_FILE_CA] = &files->ca};
    const char *const *path = paths[failure->file];
    if (*path)
        loader_error(loader, config_line(item, path), "%s \"%s\" cannot be used: %s",
                     keys[failure->file], *path, failure->cause);
    else
        loader_error(loader, item->line, "tls cannot be set up: %s", failure->cause);
}

/* Listeners. */

static const struct option listener_tls_options[] = {
    {"cert", offsetof(struct identity_config, files.cert), &path_type, .is_required = true,
     .help = "The certificate chain, in PEM."},
    {"key", offsetof(struct identity_config, files.key), &path_type, .is_required = true,
     .help = "The certificate's private key, in PEM, with no passphrase."},
    {"client_ca", offsetof(struct identity_config, files.ca), &path_type,
     .help = "Accept only clients with a certificate from one of the CAs in this PEM file."},
};
const struct section listener_tls_section = {"a listener's tls",
                                             "tls: {cert: server.pem, key: server.key}",
                                             OPTIONS(struct identity_config, listener_tls_options)};

void read_listener_tls(struct loader *loader, void *item) {
    struct listener_config *listener = item;
    unsigned line = config_line(item, &listener->identities);
    if (!line)
        return;
    if (listener->identities.count == 0) {
        loader_error(loader, line, "tls lacks \"cert\" and \"key\"; add them, as in `%s`",
                     listener_tls_section.example);
        return;
    }
    struct tls_files *files = loader_allocate(loader, listener->identities.count, sizeof *files);
    for (size_t i = 0; i < listener->identities.count; i++)
        files[i] = listener->identities.at[i].files;
    struct tls_failure failure;
    listener->tls = tls_context_new_server(files, listener->identities.count, &failure);
    const struct identity_config *identity = &listener->identities.at[failure.identity];
    if (!listener->tls)
        report_failure(loader, &identity->item, &identity->files, "client_ca", &failure);
}

/* Upstreams. */

static bool lacks_cert_or_key(const struct tls_files *files) {
    return !files->cert != !files->key;
}

static void check_upstream_tls(struct loader *loader, void *item) {
    const struct upstream_tls_config *tls = item;
    const char *name = tls->server_name;
    struct in6_addr address;
    if (lacks_cert_or_key(&tls->files))
        loader_error(loader, tls->item.line,
                     "tls lacks \"%s\"; a client certificate needs both cert and key",
                     tls->files.cert ? "key" : "cert");
    if (name && inet_pton(AF_INET6, name, &address) != 1 &&
        (strpbrk(name, ":/*[ ") || *name == '.' || strlen(name) > MAX_HOST_LENGTH))
        loader_error(
            loader, config_line(item, &tls->server_name),
            "server_name cannot be \"%.80s\"; write a host name or an IP address, with no port",
            name);
}

static bool is_same_path(const char *one, const char *other) {
    return one && other ? strcmp(one, other) == 0 : one == other;
}

/* Upstreams with the same files share a context, since the system's CAs are slow to read. */
static void link_upstream_tls(struct loader *loader, void *item) {
    const struct upstream_tls_config *tls = item;
    struct upstream_config *upstream = CONTAINER_OF(item, struct upstream_config, tls);
    struct tls_context **context = &upstream->connections.tls;
    if (!config_is_set(&tls->item) || !tls->is_enabled || lacks_cert_or_key(&tls->files))
        return;
    for (const struct upstream_config *earlier = loader->config->upstreams.at;
         earlier < upstream && !*context; earlier++)
        if (is_same_path(earlier->tls.files.ca, tls->files.ca) &&
            is_same_path(earlier->tls.files.cert, tls->files.cert) &&
            is_same_path(earlier->tls.files.key, tls->files.key))
            *context = tls_context_retain(earlier->connections.tls);
    struct tls_failure failure;
    if (!*context && !(*context = tls_context_new_client(&tls->files, &failure)))
        report_failure(loader, &tls->item, &tls->files, "ca", &failure);
}

static const struct option upstream_tls_options[] = {
    {"enabled", offsetof(struct upstream_tls_config, is_enabled), &boolean_type, "true",
     .help = "Whether to use TLS. `tls: true` is enough for a server that the system trusts."},
    {"ca", offsetof(struct upstream_tls_config, files.ca), &path_type,
     .help = "The CAs to trust, in PEM, instead of the system's."},
    {"server_name", offsetof(struct upstream_tls_config, server_name), &text_type,
     .help = "The name to send by SNI and to verify, instead of each endpoint's host."},
    {"cert", offsetof(struct upstream_tls_config, files.cert), &path_type,
     .help = "The gateway's client certificate chain, in PEM."},
    {"key", offsetof(struct upstream_tls_config, files.key), &path_type,
     .help = "The client certificate's private key, in PEM, with no passphrase."},
};
const struct section upstream_tls_section = {
    "an upstream's tls",
    "tls: {ca: ca.pem, server_name: search.internal}",
    OPTIONS(struct upstream_tls_config, upstream_tls_options),
    .has_shorthand = true,
    .check = check_upstream_tls,
    .link = link_upstream_tls};
