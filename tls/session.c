#include "tls/session.h"

#include "tls/identity.h"
#include "tls/reserve.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct tls_session {
    SSL *ssl;
    struct tls_context *context;
    tls_emit_fn *emit;
    void *argument;
    const uint8_t *input; /* Borrowed during tls_session_decrypt. */
    size_t input_length;
    bool is_write_closed;  /* Failed or closed, so OpenSSL must not write. */
    bool has_used_reserve; /* OpenSSL ran out of memory. See reserve.h. */
    bool must_report;      /* The handshake observer has not yet been called. */
    bool is_established, has_plain_input, was_asked_for_certificate;
    unsigned long error; /* The OpenSSL error that failed the session. */
    char *failure;
    struct tls_names client_names;
};

static BIO_METHOD *filter_method;
static tls_handshake_fn *handshake_observer;

static int filter_read(BIO *bio, char *out, size_t capacity, size_t *length) {
    struct tls_session *session = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    *length = capacity < session->input_length ? capacity : session->input_length;
    if (*length == 0) {
        BIO_set_retry_read(bio);
        return 0;
    }
    memcpy(out, session->input, *length);
    session->input += *length;
    session->input_length -= *length;
    return 1;
}

static int filter_write(BIO *bio, const char *bytes, size_t length, size_t *written) {
    struct tls_session *session = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    *written = length;
    return session->emit(session->argument, (const uint8_t *)bytes, length);
}

static long filter_control(BIO *bio, int command, long number, void *pointer) {
    return command == BIO_CTRL_FLUSH;
}

static void define_filter(void) {
    filter_method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "fangate");
    if (!filter_method)
        return;
    BIO_meth_set_read_ex(filter_method, filter_read);
    BIO_meth_set_write_ex(filter_method, filter_write);
    BIO_meth_set_ctrl(filter_method, filter_control);
}

static struct tls_session *session_new(struct tls_context *context, tls_emit_fn *emit,
                                       void *argument) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, define_filter);
    size_t uses = tls_reserve_uses();
    struct tls_session *session = malloc(sizeof *session);
    if (!session)
        return NULL;
    *session = (struct tls_session){.ssl = SSL_new(context->identities[0].openssl),
                                    .context = tls_context_retain(context),
                                    .emit = emit,
                                    .argument = argument};
    BIO *filter = session->ssl && filter_method ? BIO_new(filter_method) : NULL;
    if (!filter || tls_reserve_uses() != uses) {
        BIO_free(filter);
        tls_session_free(session);
        return NULL;
    }
    BIO_set_data(filter, session);
    BIO_set_init(filter, 1);
    SSL_set_bio(session->ssl, filter, filter);
    return session;
}

struct tls_session *tls_session_accept(struct tls_context *context, tls_emit_fn *emit,
                                       void *argument) {
    struct tls_session *session = session_new(context, emit, argument);
    if (!session)
        return NULL;
    SSL_set_accept_state(session->ssl);
    session->must_report = handshake_observer != NULL;
    return session;
}

void tls_session_observe_handshakes(tls_handshake_fn *observer) {
    handshake_observer = observer;
}

static struct tls_handshake explain_handshake_failure(const struct tls_session *session) {
    long result = SSL_get_verify_result(session->ssl);
    int reason = ERR_GET_REASON(session->error);
    const char *text = ERR_reason_error_string(session->error), *prefix = "";
    if (session->has_used_reserve) {
        text = "the gateway is out of memory";
    } else if (result != X509_V_OK) {
        prefix = "its certificate is not trusted: ";
        text = X509_verify_cert_error_string(result);
    } else if (!session->error) {
        text = "the connection was closed or timed out first";
    } else if (reason == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE) {
        text = "it sent no client certificate";
    } else if (reason == SSL_R_UNSUPPORTED_PROTOCOL || reason == SSL_R_VERSION_TOO_LOW) {
        text = "it speaks neither TLS 1.2 nor TLS 1.3 (unsupported protocol version)";
    } else if (reason > SSL_AD_REASON_OFFSET && ERR_GET_LIB(session->error) == ERR_LIB_SSL) {
        prefix = "it sent the alert: ";
        text = SSL_alert_desc_string_long(reason - SSL_AD_REASON_OFFSET);
    }
    return (struct tls_handshake){text ? text : "unknown cause", prefix, NULL};
}

static void report_handshake(struct tls_session *session, void *argument) {
    struct tls_handshake handshake =
        session->is_established ? (struct tls_handshake){0} : explain_handshake_failure(session);
    handshake.argument = argument;
    session->must_report = false;
    handshake_observer(&handshake);
}

static int on_certificate_request(SSL *ssl, void *session) {
    ((struct tls_session *)session)->was_asked_for_certificate = true;
    return 1;
}

static bool expect_name(SSL *ssl, const char *server_name) {
    X509_VERIFY_PARAM *checks = SSL_get0_param(ssl);
    if (X509_VERIFY_PARAM_set1_ip_asc(checks, server_name))
        return true; /* RFC 6066 §3: an address is not sent as a name. */
    char name[TLSEXT_MAXLEN_host_name + 1];
    size_t length = strlen(server_name);
    length -= length > 1 && server_name[length - 1] == '.';
    snprintf(name, sizeof name, "%.*s", (int)length, server_name);
    X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    /* To OpenSSL, an empty name means any name. */
    return length && X509_VERIFY_PARAM_set1_host(checks, server_name, length) &&
           SSL_set_tlsext_host_name(ssl, name);
}

struct tls_session *tls_session_connect(struct tls_context *context, const char *server_name,
                                        bool is_http1, tls_emit_fn *emit, void *argument) {
    struct tls_session *session = session_new(context, emit, argument);
    if (!session)
        return NULL;
    size_t uses = tls_reserve_uses();
    SSL *ssl = session->ssl;
    const char *protocol = is_http1 ? "\x08http/1.1" : "\x02h2";
    SSL_set_cert_cb(ssl, on_certificate_request, session);
    bool is_prepared =
        expect_name(ssl, server_name) &&
        SSL_set_alpn_protos(ssl, (const uint8_t *)protocol, (unsigned)strlen(protocol)) == 0;
    ERR_clear_error();
    if (is_prepared && SSL_get_error(ssl, SSL_connect(ssl)) == SSL_ERROR_WANT_READ &&
        tls_reserve_uses() == uses)
        return session;
    tls_session_free(session);
    return NULL;
}

void tls_session_free(struct tls_session *session) {
    if (!session)
        return;
    if (session->must_report)
        report_handshake(session, NULL);
    SSL_free(session->ssl);
    tls_context_release(session->context);
    tls_names_fini(&session->client_names);
    free(session->failure);
    free(session);
}

size_t tls_session_decrypt(struct tls_session *session, const uint8_t *bytes, size_t length,
                           uint8_t *plain, bool *is_over) {
    session->input = bytes;
    session->input_length = length;
    size_t total = 0, capacity = length + TLS_RECORD_SIZE, uses = tls_reserve_uses();
    ERR_clear_error();
    for (size_t got; SSL_read_ex(session->ssl, plain + total, capacity - total, &got);)
        total += got;
    int error = SSL_get_error(session->ssl, 0);
    session->has_used_reserve |= tls_reserve_uses() != uses;
    *is_over = error != SSL_ERROR_WANT_READ || session->has_used_reserve;
    session->is_write_closed |= *is_over && error != SSL_ERROR_ZERO_RETURN;
    if (error == SSL_ERROR_SSL)
        session->error = ERR_peek_error();
    session->has_plain_input |= total > 0;
    if (!session->is_established)
        session->is_established = total > 0 || SSL_is_init_finished(session->ssl);
    session->input_length = 0;
    if (session->must_report && (session->is_established || *is_over))
        report_handshake(session, session->argument);
    return total;
}

bool tls_session_is_established(const struct tls_session *session) {
    return session->is_established;
}

bool tls_session_encrypt(struct tls_session *session, const uint8_t *plain, size_t length) {
    size_t written;
    session->is_write_closed =
        session->is_write_closed || !SSL_write_ex(session->ssl, plain, length, &written);
    return !session->is_write_closed;
}

void tls_session_close(struct tls_session *session) {
    if (!session->is_write_closed && SSL_is_init_finished(session->ssl))
        SSL_shutdown(session->ssl);
    session->is_write_closed = true;
}

bool tls_session_is_http2(const struct tls_session *session) {
    const unsigned char *name;
    unsigned length;
    SSL_get0_alpn_selected(session->ssl, &name, &length);
    return length == 2 && memcmp(name, "h2", 2) == 0;
}

static const char *join(struct tls_session *session, const char *opening, const char *rest) {
    size_t size = strlen(opening) + strlen(rest) + 1;
    if (!session->failure && (session->failure = malloc(size)))
        snprintf(session->failure, size, "%s%s", opening, rest);
    return session->failure;
}

static const char *explain_verify_failure(struct tls_session *session, long result) {
    X509_VERIFY_PARAM *checks = SSL_get0_param(session->ssl);
    if (result == X509_V_ERR_HOSTNAME_MISMATCH)
        return join(session, "its certificate is not for ", X509_VERIFY_PARAM_get0_host(checks, 0));
    if (result == X509_V_ERR_IP_ADDRESS_MISMATCH)
        return "its certificate is not for this IP address (tls.server_name)";
    if (result == X509_V_ERR_CERT_HAS_EXPIRED)
        return "its certificate has expired";
    return join(session, "its certificate is not trusted: ", X509_verify_cert_error_string(result));
}

const char *tls_session_failure(struct tls_session *session, bool has_peer_closed) {
    long result = SSL_get_verify_result(session->ssl);
    int reason = ERR_GET_REASON(session->error);
    if (session->has_used_reserve)
        return "the gateway is out of memory";
    if (result != X509_V_OK)
        return explain_verify_failure(session, result);
    /* Some servers send no alert, and a TCP reset may discard one. */
    bool was_refused = !session->has_plain_input && (has_peer_closed || session->error);
    if (was_refused && session->was_asked_for_certificate)
        return SSL_get_certificate(session->ssl) ? "it refused our client certificate"
                                                 : "it wants a client certificate";
    if (reason == SSL_R_WRONG_VERSION_NUMBER || reason == SSL_R_PACKET_LENGTH_TOO_LONG)
        return "it does not speak TLS";
    if (reason == SSL_R_TLSV1_ALERT_NO_APPLICATION_PROTOCOL)
        return "it does not offer this upstream's protocol over TLS";
    if (session->error) {
        const char *text = ERR_reason_error_string(session->error);
        return join(session, "TLS failed: ", text ? text : "unknown cause");
    }
    return was_refused && !session->is_established
               ? "it closed the connection without finishing a TLS handshake"
               : NULL;
}

const struct tls_names *tls_session_client_names(struct tls_session *session) {
    X509 *certificate = session->client_names.at ? NULL : SSL_get0_peer_certificate(session->ssl);
    if (certificate && !tls_names_init(&session->client_names, certificate))
        tls_names_fini(&session->client_names);
    return session->client_names.at ? &session->client_names : NULL;
}

bool tls_session_has_client_certificate(const struct tls_session *session) {
    return SSL_get0_peer_certificate(session->ssl) != NULL;
}

char *tls_session_client_subject(const struct tls_session *session) {
    const X509_NAME *name = X509_get_subject_name(SSL_get0_peer_certificate(session->ssl));
    BIO *memory = BIO_new(BIO_s_mem());
    char *text = NULL, *subject = NULL;
    if (memory && X509_NAME_print_ex(memory, name, 0, XN_FLAG_RFC2253) >= 0 &&
        BIO_write(memory, "", 1) == 1 && BIO_get_mem_data(memory, &text) > 0)
        subject = strdup(text);
    BIO_free(memory);
    return subject;
}

bool tls_session_client_hash(const struct tls_session *session, uint8_t out[TLS_HASH_SIZE]) {
    return X509_digest(SSL_get0_peer_certificate(session->ssl), EVP_sha256(), out, NULL);
}

bool tls_session_has_mixed_trust(const struct tls_session *session) {
    return session->context->has_mixed_trust;
}

bool tls_session_allows_host(const struct tls_session *session, const char *host, size_t length) {
    const struct tls_identity *wanted = tls_context_find_identity(session->context, host, length);
    if (!wanted || SSL_CTX_get_verify_mode(wanted->openssl) == SSL_VERIFY_NONE)
        return true;
    const struct tls_identity *own = session->context->identities;
    while (own->openssl != SSL_get_SSL_CTX(session->ssl))
        own++;
    return tls_has_same_trust(own, wanted);
}
