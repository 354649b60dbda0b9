#include "tls/tickets.h"

#include <openssl/core_names.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <string.h>
#include <time.h>

enum {
    KEPT_S = TLS_TICKET_KEY_LIFETIME_S + TLS_TICKET_LIFETIME_S,
    MAX_KEYS = KEPT_S / TLS_TICKET_KEY_LIFETIME_S,
    NAME_SIZE = 16,
    SECRET_SIZE = 32,
    IV_SIZE = 16,
};

struct key {
    bool exists;
    time_t made; /* Wall-clock time, which OpenSSL also uses for sessions. */
    struct {
        unsigned char name[NAME_SIZE], cipher[SECRET_SIZE], mac[SECRET_SIZE];
    } random;
};

static struct {
    pthread_mutex_t lock;
    struct key keys[MAX_KEYS]; /* The newest is first. */
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Needs the lock. A key dated in the future is erased too: the clock may have been set back. */
static void erase_old_keys(time_t now) {
    for (struct key *key = shared.keys; key < shared.keys + MAX_KEYS; key++)
        if (now - key->made >= KEPT_S || key->made - now >= TLS_TICKET_KEY_LIFETIME_S)
            OPENSSL_cleanse(key, sizeof *key);
}

/* Needs the lock. Returns NULL if the random generator fails. */
static const struct key *find_current_key(time_t now) {
    struct key *newest = shared.keys;
    if (!newest->exists || now - newest->made >= TLS_TICKET_KEY_LIFETIME_S) {
        memmove(newest + 1, newest, (MAX_KEYS - 1) * sizeof *newest);
        newest->made = now;
        newest->exists =
            RAND_priv_bytes((unsigned char *)&newest->random, sizeof newest->random) == 1;
    }
    return newest->exists ? newest : NULL;
}

/* Needs the lock. */
static const struct key *find_key(const unsigned char *name) {
    for (const struct key *key = shared.keys; key < shared.keys + MAX_KEYS; key++)
        if (key->exists && memcmp(key->random.name, name, NAME_SIZE) == 0)
            return key;
    return NULL;
}

static bool use_key(struct key *key, const unsigned char *iv, EVP_CIPHER_CTX *cipher,
                    EVP_MAC_CTX *mac, int encrypts) {
    OSSL_PARAM parameters[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, "SHA256", 0),
        OSSL_PARAM_construct_octet_string(OSSL_MAC_PARAM_KEY, key->random.mac, SECRET_SIZE),
        OSSL_PARAM_construct_end()};
    return EVP_MAC_CTX_set_params(mac, parameters) &&
           EVP_CipherInit_ex2(cipher, EVP_aes_256_cbc(), key->random.cipher, iv, encrypts, NULL);
}

/* Returns 1 with the cipher and the MAC ready, or 0 to continue without this ticket. */
static int on_ticket(SSL *ssl, unsigned char *name, unsigned char *iv, EVP_CIPHER_CTX *cipher,
                     EVP_MAC_CTX *mac, int encrypts) {
    pthread_mutex_lock(&shared.lock);
    time_t now = time(NULL);
    erase_old_keys(now);
    const struct key *found = encrypts ? find_current_key(now) : find_key(name);
    struct key key = found ? *found : (struct key){0};
    pthread_mutex_unlock(&shared.lock);
    if (key.exists && encrypts)
        memcpy(name, key.random.name, NAME_SIZE);
    bool is_ready = key.exists && (!encrypts || RAND_bytes(iv, IV_SIZE) == 1) &&
                    use_key(&key, iv, cipher, mac, encrypts);
    OPENSSL_cleanse(&key, sizeof key);
    return is_ready;
}

bool tls_tickets_attach(SSL_CTX *openssl) {
    SSL_CTX_set_timeout(openssl, TLS_TICKET_LIFETIME_S);
    return SSL_CTX_set_tlsext_ticket_key_evp_cb(openssl, on_ticket);
}

void tls_tickets_erase_old_keys(void) {
    pthread_mutex_lock(&shared.lock);
    erase_old_keys(time(NULL));
    pthread_mutex_unlock(&shared.lock);
}

_Static_assert(sizeof shared.keys <= TLS_TICKET_KEYS_SIZE, "upgrades carry the keys");

void tls_tickets_export(uint8_t out[TLS_TICKET_KEYS_SIZE]) {
    pthread_mutex_lock(&shared.lock);
    memcpy(out, shared.keys, sizeof shared.keys);
    pthread_mutex_unlock(&shared.lock);
}

void tls_tickets_import(const uint8_t keys[TLS_TICKET_KEYS_SIZE]) {
    pthread_mutex_lock(&shared.lock);
    memcpy(shared.keys, keys, sizeof shared.keys);
    pthread_mutex_unlock(&shared.lock);
}
