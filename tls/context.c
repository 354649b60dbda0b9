#include "tls/context.h"

#include "tls/identity.h"
#include "tls/tickets.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>

/* The name follows the list's length, and the first name's type and length (RFC 6066 §3). */
enum { SERVER_NAME_OFFSET = 5 };

/* OpenSSL holds one certificate for each key type, and picks one that the client supports. It
 * rejects a second certificate of a type, so the first one wins. */
static void offer_certificate(SSL *ssl, const struct tls_identity *identity) {
    STACK_OF(X509) *chain = NULL;
    SSL_CTX_get0_chain_certs(identity->openssl, &chain);
    ERR_set_mark();
    SSL_use_cert_and_key(ssl, SSL_CTX_get0_certificate(identity->openssl),
                         SSL_CTX_get0_privatekey(identity->openssl), chain, false);
    ERR_pop_to_mark();
}

/* `host` is NULL if no name matched, and `identity` is the default. */
static void offer_other_key_types(SSL *ssl, const struct tls_context *context,
                                  const struct tls_identity *identity, const char *host,
                                  size_t length) {
    enum tls_match match =
        host ? tls_names_match_host(&identity->names, host, length) : TLS_MATCH_NONE;
    for (const struct tls_identity *other = identity + 1;
         other < context->identities + context->count; other++)
        if (other->key_type != identity->key_type && tls_has_same_trust(identity, other) &&
            (host ? tls_names_match_host(&other->names, host, length) == match
                  : other->covers_first_identity))
            offer_certificate(ssl, other);
}

/* Runs on the ClientHello, because the server-name callback runs only after a session resumes. */
static int choose_identity(SSL *ssl, int *alert, void *argument) {
    const struct tls_context *context = argument;
    const struct tls_identity *identity = NULL;
    const unsigned char *extension;
    const char *host = NULL;
    size_t length = 0;
    if (SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_server_name, &extension, &length) &&
        length > SERVER_NAME_OFFSET) {
        host = (const char *)extension + SERVER_NAME_OFFSET;
        length -= SERVER_NAME_OFFSET;
        identity = tls_context_find_identity(context, host, length);
    }
    if (!identity) {
        identity = &context->identities[0];
        host = NULL;
    }
    /* SSL_set_SSL_CTX does not copy the verify mode. */
    SSL_set_verify(ssl, SSL_CTX_get_verify_mode(identity->openssl), NULL);
    /* A session resumes only under its original id, and so only where the same CAs are trusted. */
    if (!SSL_set_SSL_CTX(ssl, identity->openssl) ||
        !SSL_set_session_id_context(ssl, identity->trust, sizeof identity->trust))
        return SSL_CLIENT_HELLO_ERROR;
    offer_other_key_types(ssl, context, identity, host, length);
    return SSL_CLIENT_HELLO_SUCCESS;
}

static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_length,
                           const unsigned char *offered, unsigned offered_length, void *unused) {
    static const unsigned char ours[] = "\x02h2\x08http/1.1\x08http/1.0";
    int result = SSL_select_next_proto((unsigned char **)chosen, chosen_length, ours,
                                       sizeof ours - 1, offered, offered_length);
    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* Rejects the ticket of an expired client certificate, which resuming would renew for ever. */
static SSL_TICKET_RETURN check_ticket(SSL *ssl, SSL_SESSION *session, const unsigned char *key_name,
                                      size_t key_name_length, SSL_TICKET_STATUS status,
                                      void *unused) {
    if (status != SSL_TICKET_SUCCESS && status != SSL_TICKET_SUCCESS_RENEW)
        return SSL_TICKET_RETURN_IGNORE_RENEW;
    const X509 *peer = SSL_SESSION_get0_peer(session);
    if (peer && X509_cmp_current_time(X509_get0_notAfter(peer)) <= 0)
        return SSL_TICKET_RETURN_IGNORE_RENEW;
    return SSL_version(ssl) == TLS1_3_VERSION ? SSL_TICKET_RETURN_USE_RENEW : SSL_TICKET_RETURN_USE;
}

/* Every identity needs the callbacks, because OpenSSL uses those of the current SSL_CTX. */
static bool prepare_to_serve(struct tls_context *context, SSL_CTX *openssl) {
    SSL_CTX_set_client_hello_cb(openssl, choose_identity, context);
    SSL_CTX_set_alpn_select_cb(openssl, choose_protocol, NULL);
    return SSL_CTX_set_session_ticket_cb(openssl, NULL, check_ticket, NULL) &&
           tls_tickets_attach(openssl);
}

static bool has_alternative_name(const GENERAL_NAMES *names, GENERAL_NAME *wanted) {
    for (int i = 0; i < sk_GENERAL_NAME_num(names); i++)
        if (GENERAL_NAME_cmp(sk_GENERAL_NAME_value(names, i), wanted) == 0)
            return true;
    return false;
}

/* IP addresses count too, because a client that sends no SNI name verifies an address. */
static bool covers_names(const struct tls_identity *identity, const struct tls_identity *other) {
    const X509 *own = sk_X509_value(identity->certificates, 0);
    const X509 *others = sk_X509_value(other->certificates, 0);
    GENERAL_NAMES *names = X509_get_ext_d2i(own, NID_subject_alt_name, NULL, NULL);
    GENERAL_NAMES *wanted = X509_get_ext_d2i(others, NID_subject_alt_name, NULL, NULL);
    bool has_all =
        wanted || X509_NAME_cmp(X509_get_subject_name(own), X509_get_subject_name(others)) == 0;
    for (int i = 0; i < sk_GENERAL_NAME_num(wanted) && has_all; i++)
        has_all = has_alternative_name(names, sk_GENERAL_NAME_value(wanted, i));
    GENERAL_NAMES_free(names);
    GENERAL_NAMES_free(wanted);
    return has_all;
}

/* True if every host name of `identity` selects an earlier identity with other CAs. Its own check
 * of client certificates would then never apply. */
static bool is_shadowed(const struct tls_context *context, const struct tls_identity *identity) {
    bool has_host = false;
    for (size_t i = 0; i < identity->names.count; i++) {
        const struct tls_name *name = &identity->names.at[i];
        const struct tls_identity *match =
            name->is_host ? tls_context_find_identity(context, name->text, strlen(name->text))
                          : NULL;
        if (match && tls_has_same_trust(match, identity))
            return false;
        has_host |= match != NULL;
    }
    return has_host;
}

/* Compares the identities with each other, after all are loaded. */
static bool relate_identities(struct tls_context *context, struct tls_failure *failure) {
    for (size_t i = 1; i < context->count; i++) {
        struct tls_identity *identity = &context->identities[i];
        identity->covers_first_identity = covers_names(identity, context->identities);
        context->has_mixed_trust |= !tls_has_same_trust(identity, context->identities);
        if (is_shadowed(context, identity)) {
            *failure = (struct tls_failure){
                i, TLS_FILE_CERTIFICATE,
                "an earlier entry has its names and lets in other clients; give both the same "
                "client_ca, or remove one"};
            return false;
        }
    }
    return true;
}

static struct tls_context *context_new(const struct tls_files *files, size_t count, bool is_server,
                                       struct tls_failure *failure) {
    *failure = (struct tls_failure){.cause = "out of memory"};
    struct tls_context *context = calloc(1, sizeof *context + count * sizeof *context->identities);
    if (!context)
        return NULL;
    atomic_init(&context->references, 1);
    context->count = count;
    bool is_loaded = true;
    for (size_t i = 0; i < count && is_loaded; i++) {
        failure->identity = i;
        is_loaded = tls_identity_init(&context->identities[i], &files[i], is_server, failure) &&
                    (!is_server || prepare_to_serve(context, context->identities[i].openssl));
    }
    if (is_loaded && relate_identities(context, failure))
        return context;
    tls_context_release(context);
    return NULL;
}

struct tls_context *tls_context_new_server(const struct tls_files *files, size_t count,
                                           struct tls_failure *failure) {
    return context_new(files, count, true, failure);
}

struct tls_context *tls_context_new_client(const struct tls_files *files,
                                           struct tls_failure *failure) {
    return context_new(files, 1, false, failure);
}

struct tls_context *tls_context_retain(struct tls_context *context) {
    if (context)
        atomic_fetch_add(&context->references, 1);
    return context;
}

void tls_context_release(struct tls_context *context) {
    if (!context || atomic_fetch_sub(&context->references, 1) > 1)
        return;
    for (size_t i = 0; i < context->count; i++)
        tls_identity_fini(&context->identities[i]);
    free(context);
}

bool tls_context_equals(const struct tls_context *one, const struct tls_context *other) {
    if (!one || !other)
        return one == other;
    bool is_same = one->count == other->count;
    for (size_t i = 0; i < one->count && is_same; i++) {
        const struct tls_identity *left = &one->identities[i], *right = &other->identities[i];
        is_same = memcmp(left->chain, right->chain, sizeof left->chain) == 0 &&
                  tls_has_same_trust(left, right);
    }
    return is_same;
}

bool tls_context_trust_equals(const struct tls_context *one, const struct tls_context *other) {
    if (!one || !other)
        return one == other;
    if (one->has_mixed_trust || other->has_mixed_trust) /* Then the names decide who gets in. */
        return tls_context_equals(one, other);
    return tls_has_same_trust(one->identities, other->identities);
}
