/* Fuzzes the PEM reader. The input is a file's contents. */
#include "test/fuzz/support/fuzz.h"
#include "tls/pem.h"

#include <openssl/err.h>
#include <openssl/pem.h>

void fuzz_set_up(void) {}

/* If our reader accepts a file, it must find every certificate that OpenSSL's reader finds. */
static void check_nothing_is_dropped(struct text input, const struct tls_pem *pem) {
    BIO *source = BIO_new_mem_buf(input.data, (int)input.length);
    for (X509 *found; (found = PEM_read_bio_X509_AUX(source, NULL, NULL, "")); X509_free(found)) {
        int index = 0;
        while (X509_cmp(found, sk_X509_value(pem->certificates, index)) != 0)
            CHECK(++index < sk_X509_num(pem->certificates));
    }
    BIO_free(source);
    ERR_clear_error();
}

void fuzz_one(struct text input) {
    struct tls_pem pem = {0}, with_keys = {0};
    if (!input.length)
        return;
    if (!tls_pem_parse(&pem, input.data, input.length, NULL))
        CHECK(strlen(pem.cause) > 10 && !strchr(pem.cause, '\n'));
    else if (sk_X509_num(pem.certificates) > 0) {
        const X509 *leaf = sk_X509_value(pem.certificates, 0);
        check_nothing_is_dropped(input, &pem);
        if (tls_pem_parse(&with_keys, input.data, input.length, leaf) && with_keys.key)
            CHECK(X509_check_private_key(leaf, with_keys.key) == 1);
    }
    tls_pem_fini(&pem);
    tls_pem_fini(&with_keys);
}
