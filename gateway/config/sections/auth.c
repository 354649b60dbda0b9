/* A route's `auth` section. */
#include "gateway/config/sections/sections.h"
#include "gateway/config/token_file.h"

static void check_auth(struct loader *loader, void *item) {
    const struct auth_config *auth = item;
    unsigned names_line = config_line(item, &auth->client_names);
    if (names_line && auth->client_names.count == 0)
        loader_error(loader, names_line, "client_names is empty; list some, or remove the key");
    else if (auth->tokens_file && config_is_set(&auth->jwt.item))
        loader_error(loader, auth->item.line,
                     "auth has both jwt and bearer_tokens_file, and a call has only one token; "
                     "remove one of them");
    else if (!names_line && !auth->tokens_file && !config_is_set(&auth->jwt.item))
        loader_error(loader, auth->item.line,
                     "auth checks nothing; give it bearer_tokens_file or client_names, or jwt");
}

static bool asks_for_certificates(const struct config *config) {
    for (size_t i = 0; i < config->listeners.count; i++)
        for (size_t j = 0; j < config->listeners.at[i].identities.count; j++)
            if (config->listeners.at[i].identities.at[j].files.ca)
                return true;
    return false;
}

/* Each token file is read once, so routes that share it agree even while it is being replaced. */
static void link_auth(struct loader *loader, void *item) {
    struct auth_config *auth = item;
    if (auth->client_names.count && !asks_for_certificates(loader->config))
        loader_error(loader, config_line(&auth->item, &auth->client_names),
                     "client_names needs clients to present certificates; give a listener's tls a "
                     "client_ca");
    if (!auth->tokens_file)
        return;
    const struct auth_config *first =
        loader_find_or_add(loader, &auth_section, text_of(auth->tokens_file), auth);
    unsigned line = config_line(item, &auth->tokens_file);
    auth->tokens = first ? first->tokens : read_token_file(loader, auth->tokens_file, line);
}

static const struct option client_name_options[] = {
    {"name", offsetof(struct client_name_config, name), &text_type, .is_required = true,
     .help = "A DNS, URI or email subject alternative name, or the common name."},
};
static const struct section client_name_section = {
    "a client name", "client_names: [billing.internal]",
    OPTIONS(struct client_name_config, client_name_options), .has_shorthand = true};

static const struct option auth_options[] = {
    {"bearer_tokens_file", offsetof(struct auth_config, tokens_file), &path_type,
     .help = "A file of tokens, one on each line. Callers must send one as a Bearer token."},
    {"client_names", offsetof(struct auth_config, client_names), .section = &client_name_section,
     .shape = SHAPE_LIST,
     .help = "Callers must have a client certificate with one of these names."},
    {"jwt", offsetof(struct auth_config, jwt), .section = &jwt_section,
     .help = "Callers must send a JSON Web Token from this issuer as a Bearer token."},
};
const struct section auth_section = {"auth", "auth: {bearer_tokens_file: tokens.txt}",
                                     OPTIONS(struct auth_config, auth_options), .check = check_auth,
                                     .link = link_auth};
