#include "tls/session.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct tls_session {
    SSL *ssl;
    tls_emit_fn *emit;
    void *argument;
    const uint8_t *input; /* On loan during tls_session_decrypt. */
    size_t input_length;
    bool is_silent; /* Broken or closed: OpenSSL must not be asked to write. */
};

static BIO_METHOD *filter_method;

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

struct tls_session *tls_session_new(struct tls_context *context, tls_emit_fn *emit,
                                    void *argument) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, define_filter);
    struct tls_session *session = malloc(sizeof *session);
    if (!session)
        return NULL;
    *session = (struct tls_session){
        .ssl = SSL_new(tls_context_openssl(context)), .emit = emit, .argument = argument};
    BIO *filter = session->ssl && filter_method ? BIO_new(filter_method) : NULL;
    if (!filter) {
        tls_session_free(session);
        return NULL;
    }
    BIO_set_data(filter, session);
    BIO_set_init(filter, 1);
    SSL_set_bio(session->ssl, filter, filter);
    SSL_set_accept_state(session->ssl);
    return session;
}

void tls_session_free(struct tls_session *session) {
    if (session)
        SSL_free(session->ssl);
    free(session);
}

size_t tls_session_decrypt(struct tls_session *session, const uint8_t *bytes, size_t length,
                           uint8_t *plain, bool *is_over) {
    session->input = bytes;
    session->input_length = length;
    size_t total = 0, capacity = length + TLS_RECORD_SIZE;
    ERR_clear_error();
    for (size_t got; SSL_read_ex(session->ssl, plain + total, capacity - total, &got);)
        total += got;
    int error = SSL_get_error(session->ssl, 0);
    *is_over = error != SSL_ERROR_WANT_READ;
    session->is_silent |= *is_over && error != SSL_ERROR_ZERO_RETURN;
    session->input_length = 0;
    return total;
}

bool tls_session_encrypt(struct tls_session *session, const uint8_t *plain, size_t length) {
    size_t written;
    session->is_silent = session->is_silent || !SSL_write_ex(session->ssl, plain, length, &written);
    return !session->is_silent;
}

void tls_session_close(struct tls_session *session) {
    if (!session->is_silent && SSL_is_init_finished(session->ssl))
        SSL_shutdown(session->ssl);
    session->is_silent = true;
}

bool tls_session_is_http2(const struct tls_session *session) {
    const unsigned char *name;
    unsigned length;
    SSL_get0_alpn_selected(session->ssl, &name, &length);
    return length == 2 && memcmp(name, "h2", 2) == 0;
}
