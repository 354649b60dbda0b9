#include "tls/site.h"

#include <openssl/rand.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    TICKET_KEYS_SIZE = 80,
    /* RFC 6066 §3: the list's length, then the first name's type and length. */
    SERVER_NAME_OFFSET = 5,
};

const struct tls_site *tls_context_find_site(const struct tls_context *context, const char *host,
                                             size_t length) {
    const struct tls_site *found = NULL;
    enum tls_match best = TLS_MATCH_NONE;
    for (size_t i = 0; i < context->count && best != TLS_MATCH_EXACT; i++) {
        enum tls_match match = tls_names_match_host(&context->sites[i].names, host, length);
        if (match > best) {
            best = match;
            found = &context->sites[i];
        }
    }
    return found;
}

/* On the ClientHello, because the server-name callback comes after a session has been resumed. */
static int choose_site(SSL *ssl, int *alert, void *argument) {
    const struct tls_context *context = argument;
    const struct tls_site *site = NULL;
    const unsigned char *extension;
    size_t length;
    if (SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_server_name, &extension, &length) &&
        length > SERVER_NAME_OFFSET)
        site = tls_context_find_site(context, (const char *)extension + SERVER_NAME_OFFSET,
                                     length - SERVER_NAME_OFFSET);
    if (!site)
        site = &context->sites[0];
    /* Switching contexts does not carry the verify mode. */
    SSL_set_verify(ssl, SSL_CTX_get_verify_mode(site->openssl), NULL);
    /* A session resumes only under the id that it was made with, so only where its client's
     * certificate would have been accepted. */
    return SSL_set_SSL_CTX(ssl, site->openssl) &&
           SSL_set_session_id_context(ssl, site->trust, sizeof site->trust);
}

static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_length,
                           const unsigned char *offered, unsigned offered_length, void *unused) {
    static const unsigned char ours[] = "\x02h2\x08http/1.1\x08http/1.0";
    int result = SSL_select_next_proto((unsigned char **)chosen, chosen_length, ours,
                                       sizeof ours - 1, offered, offered_length);
    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* Each resumption earns a fresh ticket, so a client could otherwise outlive its certificate. */
static SSL_TICKET_RETURN judge_ticket(SSL *ssl, SSL_SESSION *session, const unsigned char *key_name,
                                      size_t key_name_length, SSL_TICKET_STATUS status,
                                      void *unused) {
    if (status != SSL_TICKET_SUCCESS && status != SSL_TICKET_SUCCESS_RENEW)
        return SSL_TICKET_RETURN_IGNORE_RENEW;
    const X509 *peer = SSL_SESSION_get0_peer(session);
    if (peer && X509_cmp_current_time(X509_get0_notAfter(peer)) <= 0)
        return SSL_TICKET_RETURN_IGNORE_RENEW;
    return SSL_version(ssl) == TLS1_3_VERSION ? SSL_TICKET_RETURN_USE_RENEW : SSL_TICKET_RETURN_USE;
}

static unsigned char ticket_keys[TICKET_KEYS_SIZE];
static bool has_ticket_keys;

static void make_ticket_keys(void) {
    has_ticket_keys = RAND_priv_bytes(ticket_keys, sizeof ticket_keys) == 1;
}

/* Every site needs the callbacks, because OpenSSL asks whichever context is current. */
static bool prepare_to_serve(struct tls_context *context, SSL_CTX *openssl) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_ticket_keys);
    SSL_CTX_set_client_hello_cb(openssl, choose_site, context);
    SSL_CTX_set_alpn_select_cb(openssl, choose_protocol, NULL);
    return has_ticket_keys && SSL_CTX_set_session_ticket_cb(openssl, NULL, judge_ticket, NULL) &&
           SSL_CTX_set_tlsext_ticket_keys(openssl, ticket_keys, sizeof ticket_keys);
}

static struct tls_context *context_new(const struct tls_files *sites, size_t count, bool is_server,
                                       struct tls_failure *failure) {
    *failure = (struct tls_failure){.cause = "out of memory"};
    struct tls_context *context = calloc(1, sizeof *context + count * sizeof *context->sites);
    if (!context)
        return NULL;
    atomic_init(&context->references, 1);
    context->count = count;
    for (size_t i = 0; i < count; i++) {
        struct tls_site *site = &context->sites[i];
        failure->site = i;
        if (!tls_site_init(site, &sites[i], is_server, failure) ||
            (is_server && !prepare_to_serve(context, site->openssl))) {
            tls_context_release(context);
            return NULL;
        }
        context->has_mixed_trust |=
            memcmp(site->trust, context->sites[0].trust, sizeof site->trust) != 0;
    }
    return context;
}

struct tls_context *tls_context_new_server(const struct tls_files *sites, size_t count,
                                           struct tls_failure *failure) {
    return context_new(sites, count, true, failure);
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
        tls_site_fini(&context->sites[i]);
    free(context);
}

bool tls_context_equals(const struct tls_context *one, const struct tls_context *other) {
    if (!one || !other)
        return one == other;
    bool is_same = one->count == other->count;
    for (size_t i = 0; i < one->count && is_same; i++) {
        const struct tls_site *left = &one->sites[i], *right = &other->sites[i];
        is_same = memcmp(left->chain, right->chain, sizeof left->chain) == 0 &&
                  memcmp(left->trust, right->trust, sizeof left->trust) == 0;
    }
    return is_same;
}

bool tls_context_admits_alike(const struct tls_context *one, const struct tls_context *other) {
    if (!one || !other)
        return one == other;
    if (one->has_mixed_trust || other->has_mixed_trust) /* Then the names decide who gets in. */
        return tls_context_equals(one, other);
    return memcmp(one->sites[0].trust, other->sites[0].trust, sizeof one->sites[0].trust) == 0;
}
