#include "test/support/unit.h"
#include "tls/tickets.h"

#include <openssl/ssl.h>
#include <time.h>

enum { HOUR = 3600, KEY_NAME_SIZE = 16 };

static time_t wall_clock = 1800000000;

/* Replaces the C library's time(), for OpenSSL too. */
time_t time(time_t *out) {
    return out ? (*out = wall_clock) : wall_clock;
}

struct fixture {
    SSL_CTX *server, *client;
};

static int set_up(void **state) {
    static struct fixture f;
    f = (struct fixture){SSL_CTX_new(TLS_server_method()), SSL_CTX_new(TLS_client_method())};
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();
    assert_true(X509_gmtime_adj(X509_getm_notBefore(certificate), 0) &&
                X509_gmtime_adj(X509_getm_notAfter(certificate), 0) &&
                X509_set_pubkey(certificate, key) && X509_sign(certificate, key, EVP_sha256()) &&
                SSL_CTX_use_cert_and_key(f.server, certificate, key, NULL, true));
    X509_free(certificate);
    EVP_PKEY_free(key);
    SSL_CTX_set_session_cache_mode(f.server, SSL_SESS_CACHE_OFF);
    assert_true(tls_tickets_attach(f.server));
    /* Sessions outlast their keys here, so that only the keys decide whether one resumes. */
    SSL_CTX_set_timeout(f.server, 100L * HOUR);
    /* A TLS 1.2 client offers its ticket whatever its age. */
    SSL_CTX_set_max_proto_version(f.client, TLS1_2_VERSION);
    wall_clock += 100L * HOUR;
    *state = &f;
    return 0;
}

static int tear_down(void **state) {
    struct fixture *f = *state;
    SSL_CTX_free(f->server);
    SSL_CTX_free(f->client);
    return 0;
}

/* Returns the client's end of a finished handshake. `session` may be NULL. */
static SSL *handshake(struct fixture *f, SSL_SESSION *session) {
    SSL *client = SSL_new(f->client), *server = SSL_new(f->server);
    BIO *near, *far;
    assert_true(BIO_new_bio_pair(&near, 0, &far, 0));
    SSL_set_bio(client, near, near);
    SSL_set_bio(server, far, far);
    SSL_set_session(client, session);
    for (size_t flight = 0; flight < 3; flight++) {
        SSL_connect(client);
        SSL_accept(server);
    }
    assert_true(SSL_is_init_finished(client));
    SSL_shutdown(client);
    SSL_free(server);
    return client;
}

static SSL_SESSION *new_session(struct fixture *f) {
    SSL *client = handshake(f, NULL);
    SSL_SESSION *session = SSL_get1_session(client);
    SSL_free(client);
    return session;
}

static bool resumes(struct fixture *f, const SSL_SESSION *session) {
    SSL_SESSION *copy = SSL_SESSION_dup(session);
    SSL *client = handshake(f, copy);
    bool is_resumed = SSL_session_reused(client);
    SSL_free(client);
    SSL_SESSION_free(copy);
    return is_resumed;
}

static bool have_same_key(const SSL_SESSION *one, const SSL_SESSION *other) {
    const unsigned char *tickets[2];
    size_t lengths[2];
    SSL_SESSION_get0_ticket(one, &tickets[0], &lengths[0]);
    SSL_SESSION_get0_ticket(other, &tickets[1], &lengths[1]);
    assert_true(lengths[0] > KEY_NAME_SIZE && lengths[1] > KEY_NAME_SIZE);
    return memcmp(tickets[0], tickets[1], KEY_NAME_SIZE) == 0;
}

static void key_encrypts_for_an_hour_and_decrypts_for_two_more(void **state) {
    SSL_SESSION *first = new_session(*state);
    wall_clock += HOUR - 1;
    SSL_SESSION *last = new_session(*state);
    assert_true(have_same_key(first, last));
    for (size_t hour = 1; hour < 3; hour++) {
        wall_clock += 1;
        SSL_SESSION *later = new_session(*state);
        assert_false(have_same_key(last, later));
        SSL_SESSION_free(later);
        wall_clock += HOUR - 1;
        assert_true(resumes(*state, last));
    }
    wall_clock += 1;
    assert_false(resumes(*state, last));
    SSL_SESSION_free(first);
    SSL_SESSION_free(last);
}

static void old_key_is_erased_without_a_handshake(void **state) {
    SSL_SESSION *session = new_session(*state);
    tls_tickets_erase_old_keys();
    assert_true(resumes(*state, session));
    wall_clock += 3L * HOUR;
    tls_tickets_erase_old_keys();
    wall_clock -= 3L * HOUR;
    assert_false(resumes(*state, session));
    SSL_SESSION_free(session);
}

static void clock_that_is_set_back_does_not_prolong_a_key(void **state) {
    SSL_SESSION *before = new_session(*state);
    wall_clock -= 24L * HOUR;
    SSL_SESSION *after = new_session(*state);
    assert_false(have_same_key(before, after));
    SSL_SESSION_free(before);
    SSL_SESSION_free(after);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(key_encrypts_for_an_hour_and_decrypts_for_two_more, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(old_key_is_erased_without_a_handshake, set_up, tear_down),
        cmocka_unit_test_setup_teardown(clock_that_is_set_back_does_not_prolong_a_key, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
