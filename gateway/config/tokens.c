#include "gateway/config/tokens.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <pthread.h>
#include <stdlib.h>

static unsigned char key[16];
static EVP_MD *sha256;

static void prepare(void) {
    if (RAND_priv_bytes(key, sizeof key) == 1)
        sha256 = EVP_MD_fetch(NULL, "SHA256", NULL);
}

bool token_digest_of(struct text token, struct token_digest *out) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare);
    unsigned char whole[EVP_MAX_MD_SIZE] = {0};
    EVP_MD_CTX *hash = sha256 ? EVP_MD_CTX_new() : NULL;
    bool is_done =
        hash && EVP_DigestInit_ex2(hash, sha256, NULL) && EVP_DigestUpdate(hash, key, sizeof key) &&
        EVP_DigestUpdate(hash, token.data, token.length) && EVP_DigestFinal_ex(hash, whole, NULL);
    EVP_MD_CTX_free(hash);
    memcpy(out->bytes, whole, sizeof out->bytes);
    return is_done;
}

static int compare_digests(const void *left, const void *right) {
    return memcmp(left, right, sizeof(struct token_digest));
}

void token_set_sort(struct token_set *set) {
    qsort(set->at, set->count, sizeof *set->at, compare_digests);
}

bool token_set_has(const struct token_set *set, const struct token_digest *digest) {
    const struct token_digest *candidate = set->at;
    for (size_t count = set->count; count > 1; count -= count / 2)
        if (compare_digests(&candidate[count / 2], digest) <= 0)
            candidate += count / 2;
    return set->count && CRYPTO_memcmp(candidate, digest, sizeof *digest) == 0;
}
