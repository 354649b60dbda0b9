#include "gateway/config/security.h"

#include "gateway/config/certificates.h"
#include "gateway/config/token_file.h"
#include "gateway/config/values.h"

#include <arpa/inet.h>

enum { LONGEST_HOST_NAME = 253 };

/* Certificates. */

static const struct option listener_tls_options[] = {
    {"cert", offsetof(struct identity_config, files.cert), parse_path, .is_required = true,
     .help = "The certificate chain, in PEM."},
    {"key", offsetof(struct identity_config, files.key), parse_path, .is_required = true,
     .help = "Its private key, in PEM, with no passphrase."},
    {"client_ca", offsetof(struct identity_config, files.ca), parse_path,
     .help = "Let in only clients with a certificate from one of these CAs, in PEM."},
};
const struct section listener_tls_section = {"a listener's tls",
                                             "tls: {cert: server.pem, key: server.key}",
                                             OPTIONS(struct identity_config, listener_tls_options)};

static bool is_half_an_identity(const struct tls_files *files) {
    return !files->cert != !files->key;
}

static void check_upstream_tls(struct loader *loader, void *item) {
    const struct upstream_tls_config *tls = item;
    const char *name = tls->server_name;
    struct in6_addr address;
    if (is_half_an_identity(&tls->files))
        loader_error(loader, tls->item.line,
                     "tls lacks \"%s\"; a client certificate needs both cert and key",
                     tls->files.cert ? "key" : "cert");
    if (name && inet_pton(AF_INET6, name, &address) != 1 &&
        (strpbrk(name, ":/*[ ") || *name == '.' || strlen(name) > LONGEST_HOST_NAME))
        loader_error(
            loader, config_line(item, &tls->server_name),
            "server_name cannot be \"%.80s\"; write a host name or an IP address, with no port",
            name);
}

static const struct option upstream_tls_options[] = {
    {"enabled", offsetof(struct upstream_tls_config, is_enabled), parse_boolean, "true",
     .help = "`tls: true` is enough for a server that the system trusts."},
    {"ca", offsetof(struct upstream_tls_config, files.ca), parse_path,
     .help = "The CAs to trust, in PEM, in place of the system's."},
    {"server_name", offsetof(struct upstream_tls_config, server_name), parse_text,
     .help = "The name to ask for and verify, in place of each endpoint's host."},
    {"cert", offsetof(struct upstream_tls_config, files.cert), parse_path,
     .help = "The gateway's certificate chain as a client, in PEM."},
    {"key", offsetof(struct upstream_tls_config, files.key), parse_path,
     .help = "Its private key, in PEM, with no passphrase."},
};
const struct section upstream_tls_section = {
    "an upstream's tls", "tls: {ca: ca.pem, server_name: search.internal}",
    OPTIONS(struct upstream_tls_config, upstream_tls_options), .has_shorthand = true,
    .check = check_upstream_tls};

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

void check_listener(struct loader *loader, void *item) {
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

static bool is_same_path(const char *one, const char *other) {
    return one && other ? strcmp(one, other) == 0 : one == other;
}

/* Upstreams with the same files share a context, since the system's CAs are slow to read. */
static void read_upstream_tls(struct loader *loader, struct upstream_config *upstream) {
    const struct upstream_tls_config *tls = &upstream->tls;
    struct tls_context **context = &upstream->connections.tls;
    if (!tls->item.line || !tls->is_enabled || is_half_an_identity(&tls->files))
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

/* Callers. */

static const struct option client_name_options[] = {
    {"name", offsetof(struct client_name_config, name), parse_text, .is_required = true,
     .help = "A DNS, URI or email alternative name, or the common name."},
};
static const struct section client_name = {"a client name", "client_names: [billing.internal]",
                                           OPTIONS(struct client_name_config, client_name_options),
                                           .has_shorthand = true};

static void check_auth(struct loader *loader, void *item) {
    const struct auth_config *auth = item;
    unsigned names_line = config_line(item, &auth->client_names);
    if (names_line && auth->client_names.count == 0)
        loader_error(loader, names_line, "client_names is empty; list some, or remove the key");
    else if (!names_line && !auth->tokens_file)
        loader_error(loader, auth->item.line,
                     "auth checks nothing; give it bearer_tokens_file or client_names");
}

static const struct option auth_options[] = {
    {"bearer_tokens_file", offsetof(struct auth_config, tokens_file), parse_path,
     .help = "A caller needs one of this file's tokens, which has one on each line."},
    {"client_names", offsetof(struct auth_config, client_names), .section = &client_name,
     .shape = SHAPE_LIST, .help = "A caller needs a client certificate with one of these names."},
};
const struct section auth_section = {"auth", "auth: {bearer_tokens_file: tokens.txt}",
                                     OPTIONS(struct auth_config, auth_options),
                                     .check = check_auth};

static bool asks_for_certificates(const struct config *config) {
    for (size_t i = 0; i < config->listeners.count; i++)
        for (size_t j = 0; j < config->listeners.at[i].identities.count; j++)
            if (config->listeners.at[i].identities.at[j].files.ca)
                return true;
    return false;
}

/* A file is read once, so routes that share it agree even if it is being replaced. */
static void read_route_auth(struct loader *loader, struct route_config *route) {
    struct auth_config *auth = &route->auth;
    if (auth->client_names.count && !asks_for_certificates(loader->config))
        loader_error(loader, config_line(&auth->item, &auth->client_names),
                     "client_names needs clients to show certificates; give a listener's tls a "
                     "client_ca");
    if (!auth->tokens_file)
        return;
    const struct route_config *first = loader->config->routes.at;
    while (!is_same_path(first->auth.tokens_file, auth->tokens_file))
        first++;
    auth->tokens = first < route ? first->auth.tokens
                                 : read_token_file(loader, auth->tokens_file,
                                                   config_line(&auth->item, &auth->tokens_file));
}

void read_secrets(struct loader *loader) {
    struct config *config = loader->config;
    for (size_t i = 0; i < config->upstreams.count; i++)
        read_upstream_tls(loader, &config->upstreams.at[i]);
    for (size_t i = 0; i < config->routes.count; i++)
        read_route_auth(loader, &config->routes.at[i]);
    if (!loader->error_count)
        warn_of_certificate_dates(loader);
}

void release_secrets(struct config *config) {
    for (size_t i = 0; i < config->listeners.count; i++)
        tls_context_release(config->listeners.at[i].tls);
    for (size_t i = 0; i < config->upstreams.count; i++)
        tls_context_release(config->upstreams.at[i].connections.tls);
}
