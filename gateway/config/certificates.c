#include "gateway/config/certificates.h"

#include "gateway/config/loader.h"

static void visit_files(struct certificate_file file, const struct config_item *item,
                        const struct tls_files *files, certificate_file_fn *visit, void *argument) {
    const char *const *paths[] = {&files->cert, &files->ca};
    for (size_t i = 0; i < LENGTH(paths) && file.certificates.context; i++) {
        bool is_ca = paths[i] == &files->ca;
        file.key = !is_ca ? "cert" : file.listener ? "client_ca" : "ca";
        file.path = *paths[i];
        file.line = config_line(item, paths[i]);
        file.certificates.file = is_ca ? TLS_FILE_CA : TLS_FILE_CERTIFICATE;
        if (file.path)
            visit(&file, argument);
    }
}

void config_each_certificate_file(const struct config *config, certificate_file_fn *visit,
                                  void *argument) {
    for (size_t i = 0; i < config->listeners.count; i++) {
        const struct listener_config *listener = &config->listeners.at[i];
        for (size_t j = 0; j < listener->identities.count; j++) {
            const struct identity_config *identity = &listener->identities.at[j];
            struct certificate_file file = {.listener = listener,
                                            .certificates = {listener->tls, .identity = j}};
            visit_files(file, &identity->item, &identity->files, visit, argument);
        }
    }
    for (size_t i = 0; i < config->upstreams.count; i++) {
        const struct upstream_config *upstream = &config->upstreams.at[i];
        struct certificate_file file = {.upstream = upstream,
                                        .certificates.context = upstream->connections.tls};
        visit_files(file, &upstream->tls.item, &upstream->tls.files, visit, argument);
    }
}

/* Describes the current configuration's files that an invalid `file` would replace. */
struct predecessors {
    const struct certificate_file *file;
    bool has_valid;
    bool has_identical; /* The file expired while in use, which must not block other changes. */
};

static bool has_same_role(const struct certificate_file *next, const struct certificate_file *old) {
    if (next->upstream && old->upstream)
        return strcmp(next->upstream->item.name, old->upstream->item.name) == 0;
    if (!next->listener || !old->listener ||
        strcmp(next->listener->address.text, old->listener->address.text) != 0)
        return false;
    return tls_certificates_share_a_name(next->certificates, old->certificates) ||
           (next->certificates.identity == old->certificates.identity &&
            next->listener->identities.count <= old->listener->identities.count);
}

static void note_predecessor(const struct certificate_file *old, void *argument) {
    struct predecessors *found = argument;
    const struct certificate_file *next = found->file;
    char cause[TLS_CAUSE_SIZE];
    if (old->certificates.file != next->certificates.file ||
        (strcmp(old->path, next->path) != 0 && !has_same_role(next, old)))
        return;
    found->has_valid |= tls_check_dates(old->certificates, cause) != TLS_INVALID;
    found->has_identical |= tls_certificates_equal(old->certificates, next->certificates);
}

struct comparison {
    const struct config *next, *current;
    struct string *errors;
    bool is_valid;
};

static void compare_with_current(const struct certificate_file *file, void *argument) {
    struct comparison *comparison = argument;
    struct predecessors found = {.file = file};
    char cause[TLS_CAUSE_SIZE];
    if (tls_check_dates(file->certificates, cause) != TLS_INVALID)
        return;
    config_each_certificate_file(comparison->current, note_predecessor, &found);
    if (!found.has_valid || found.has_identical)
        return;
    comparison->is_valid = false;
    string_printf(comparison->errors, "%s:%u: %s \"%s\" cannot replace one that is valid: %s\n",
                  comparison->next->path, file->line, file->key, file->path, cause);
}

bool config_keeps_valid_certificates(const struct config *next, const struct config *current,
                                     struct string *errors) {
    struct comparison comparison = {next, current, errors, .is_valid = true};
    config_each_certificate_file(next, compare_with_current, &comparison);
    return comparison.is_valid;
}
