#include "rpc/jwt/jwks.h"

#include "rpc/jwt/json_tree.h"
#include "rpc/protobuf/json/base64.h"

#include <errno.h>
#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/param_build.h>
#include <openssl/rsa.h>
#include <stdlib.h>

enum {
    MAX_NODES = 32 * JWKS_MAX_KEYS,
    MIN_RSA_BITS = 2048, /* RFC 7518 §3.3. */
    /* These two bound the time that a check takes. */
    MAX_RSA_BITS = 8192,
    MAX_EXPONENT_BITS = 64,
};

struct jws_algorithm {
    const char *name, *key_type, *curve, *digest;
    enum { RSA_PKCS1, RSA_PSS, ECDSA, EDDSA } scheme;
    size_t coordinate_size;
};

/* A key without `alg` gets the first row that fits it. */
static const struct jws_algorithm algorithms[] = {
    {"RS256", "RSA", "", "SHA256", RSA_PKCS1, 0},  {"RS384", "RSA", "", "SHA384", RSA_PKCS1, 0},
    {"RS512", "RSA", "", "SHA512", RSA_PKCS1, 0},  {"PS256", "RSA", "", "SHA256", RSA_PSS, 0},
    {"PS384", "RSA", "", "SHA384", RSA_PSS, 0},    {"PS512", "RSA", "", "SHA512", RSA_PSS, 0},
    {"ES256", "EC", "P-256", "SHA256", ECDSA, 32}, {"ES384", "EC", "P-384", "SHA384", ECDSA, 48},
    {"ES512", "EC", "P-521", "SHA512", ECDSA, 66}, {"EdDSA", "OKP", "Ed25519", NULL, EDDSA, 32},
    {"EdDSA", "OKP", "Ed448", NULL, EDDSA, 57},
};

/* RFC 9864 also names EdDSA by its curve. */
static bool is_named(const struct jws_algorithm *algorithm, struct text name) {
    return text_equals(name, text_of(algorithm->name)) ||
           (algorithm->scheme == EDDSA && text_equals(name, text_of(algorithm->curve)));
}

bool jwk_has_algorithm(const struct jwk *key, struct text name) {
    return is_named(key->algorithm, name);
}

/* Reading keys. */

static const struct jws_algorithm *find_algorithm(const struct json_node *key) {
    const struct json_node *name = json_node_member(key, TEXT("alg"));
    for (const struct jws_algorithm *row = algorithms; row < algorithms + LENGTH(algorithms); row++)
        if (text_equals(json_node_string(key, TEXT("kty")), text_of(row->key_type)) &&
            text_equals(json_node_string(key, TEXT("crv")), text_of(row->curve)) &&
            (!name || is_named(row, name->text)))
            return row;
    return NULL;
}

static bool add_decoded(struct string *out, const struct json_node *key, const char *member) {
    struct text encoded = json_node_string(key, text_of(member));
    return encoded.length && base64_decode(out, encoded) && !out->is_broken;
}

static BIGNUM *number_of(struct text bytes) {
    return BN_bin2bn((const unsigned char *)bytes.data, (int)bytes.length, NULL);
}

static EVP_PKEY *import(const char *type, OSSL_PARAM_BLD *builder) {
    EVP_PKEY *key = NULL;
    OSSL_PARAM *parameters = OSSL_PARAM_BLD_to_param(builder);
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, type, NULL);
    if (parameters && context && EVP_PKEY_fromdata_init(context) == 1)
        EVP_PKEY_fromdata(context, &key, EVP_PKEY_PUBLIC_KEY, parameters);
    EVP_PKEY_CTX_free(context);
    OSSL_PARAM_free(parameters);
    return key;
}

/* These two leave the key's bytes in `material`. */

static EVP_PKEY *read_rsa_key(const struct json_node *key, OSSL_PARAM_BLD *builder,
                              struct string *material) {
    if (!add_decoded(material, key, "n"))
        return NULL;
    size_t modulus_size = material->length;
    if (!add_decoded(material, key, "e"))
        return NULL;
    BIGNUM *modulus = number_of((struct text){material->data, modulus_size});
    BIGNUM *exponent = number_of(text_after(string_text(material), modulus_size));
    bool is_usable = modulus && exponent && BN_num_bits(modulus) >= MIN_RSA_BITS &&
                     BN_num_bits(modulus) <= MAX_RSA_BITS && BN_is_odd(exponent) &&
                     !BN_is_one(exponent) && BN_num_bits(exponent) <= MAX_EXPONENT_BITS &&
                     OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_N, modulus) &&
                     OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_E, exponent);
    EVP_PKEY *public_key = is_usable ? import("RSA", builder) : NULL;
    BN_free(modulus);
    BN_free(exponent);
    return public_key;
}

/* Some providers leave out a coordinate's leading zeros. */
static bool add_coordinate(struct string *out, const struct json_node *key, const char *member,
                           size_t size) {
    struct string bytes = {0};
    bool fits = add_decoded(&bytes, key, member) && bytes.length <= size;
    for (size_t i = bytes.length; fits && i < size; i++)
        string_add(out, TEXT("\0"));
    string_add(out, string_text(&bytes));
    string_fini(&bytes);
    return fits && !out->is_broken;
}

static EVP_PKEY *read_curve_key(const struct json_node *key, const struct jws_algorithm *algorithm,
                                OSSL_PARAM_BLD *builder, struct string *material) {
    size_t size = algorithm->coordinate_size;
    bool is_read;
    if (algorithm->scheme == EDDSA) {
        is_read = add_decoded(material, key, "x") && material->length == size;
    } else {
        string_add(material, TEXT("\4")); /* An uncompressed point (SEC 1 §2.3.3). */
        is_read = add_coordinate(material, key, "x", size) &&
                  add_coordinate(material, key, "y", size) &&
                  OSSL_PARAM_BLD_push_utf8_string(builder, OSSL_PKEY_PARAM_GROUP_NAME,
                                                  algorithm->curve, 0);
    }
    if (!is_read || !OSSL_PARAM_BLD_push_octet_string(builder, OSSL_PKEY_PARAM_PUB_KEY,
                                                      material->data, material->length))
        return NULL;
    return import(algorithm->scheme == EDDSA ? algorithm->curve : "EC", builder);
}

static bool is_for_signatures(const struct json_node *key) {
    const struct json_node *use = json_node_member(key, TEXT("use"));
    const struct json_node *operations = json_node_member(key, TEXT("key_ops"));
    return (!use || json_node_includes(use, TEXT("sig"))) &&
           (!operations || json_node_includes(operations, TEXT("verify")));
}

static bool read_key(const struct json_node *key, struct jwk *out) {
    *out = (struct jwk){json_node_string(key, TEXT("kid")), .algorithm = find_algorithm(key)};
    OSSL_PARAM_BLD *builder =
        out->algorithm && is_for_signatures(key) ? OSSL_PARAM_BLD_new() : NULL;
    if (!builder)
        return false;
    struct string material = {0};
    out->public_key = out->algorithm->coordinate_size
                          ? read_curve_key(key, out->algorithm, builder, &material)
                          : read_rsa_key(key, builder, &material);
    string_add(&material, text_of(out->algorithm->name));
    bool is_read =
        out->public_key && !material.is_broken &&
        EVP_Digest(material.data, material.length, out->thumbprint.bytes, NULL, EVP_sha256(), NULL);
    if (!is_read)
        EVP_PKEY_free(out->public_key);
    string_fini(&material);
    OSSL_PARAM_BLD_free(builder);
    ERR_clear_error();
    return is_read;
}

/* Sets. */

struct jwks *jwks_parse(struct text json, const char **problem) {
    static const char no_memory[] = "does not fit in memory";
    static _Atomic uint64_t last_serial;
    if (text_starts_with(json, TEXT(UTF8_BOM)))
        json = text_after(json, strlen(UTF8_BOM));
    errno = 0;
    struct json_node *document = json_tree_parse(json, MAX_NODES, &(size_t){0});
    const struct json_node *keys = json_node_member(document, TEXT("keys"));
    bool is_set = keys && keys->kind == NODE_ARRAY;
    size_t count = 0;
    for (const struct json_node *key = is_set ? keys->first_child : NULL; key; key = key->next)
        count++;
    bool fits = is_set && count <= JWKS_MAX_KEYS;
    struct jwks *set = fits ? malloc(sizeof *set + count * sizeof *set->keys) : NULL;
    if (!set) {
        *problem = errno == ENOMEM ? no_memory
                   : !is_set       ? "is not a JSON object with a list of \"keys\""
                                   : "has over 256 keys";
        free(document);
        return NULL;
    }
    *set = (struct jwks){.serial = ++last_serial, .references = 1, .document = document};
    for (const struct json_node *key = keys->first_child; key; key = key->next)
        set->count += read_key(key, &set->keys[set->count]);
    /* A key that was skipped for lack of memory would pass for a withdrawn one. */
    bool is_partial = set->count < count && errno == ENOMEM;
    if (set->count && !is_partial)
        return set;
    *problem =
        is_partial
            ? no_memory
            : "has no usable signing key (RSA of 2048 to 8192 bits, P-256, P-384, P-521, Ed25519 "
              "or Ed448)";
    jwks_release(set);
    return NULL;
}

struct jwks *jwks_retain(struct jwks *set) {
    if (set)
        atomic_fetch_add(&set->references, 1);
    return set;
}

void jwks_release(struct jwks *set) {
    if (!set || atomic_fetch_sub(&set->references, 1) > 1)
        return;
    for (size_t i = 0; i < set->count; i++)
        EVP_PKEY_free(set->keys[i].public_key);
    free(set->document);
    free(set);
}

bool jwks_has(const struct jwks *set, const struct jwk_thumbprint *thumbprint) {
    for (size_t i = 0; i < set->count; i++)
        if (memcmp(&set->keys[i].thumbprint, thumbprint, sizeof *thumbprint) == 0)
            return true;
    return false;
}

/* Signatures. */

static bool verify(const struct jwk *key, struct text message, struct text signature) {
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    EVP_PKEY_CTX *options;
    bool is_valid =
        context &&
        EVP_DigestVerifyInit_ex(context, &options, key->algorithm->digest, NULL, NULL,
                                key->public_key, NULL) == 1 &&
        (key->algorithm->scheme != RSA_PSS ||
         (EVP_PKEY_CTX_set_rsa_padding(options, RSA_PKCS1_PSS_PADDING) == 1 &&
          EVP_PKEY_CTX_set_rsa_pss_saltlen(options, RSA_PSS_SALTLEN_DIGEST) == 1)) &&
        EVP_DigestVerify(context, (const unsigned char *)signature.data, signature.length,
                         (const unsigned char *)message.data, message.length) == 1;
    EVP_MD_CTX_free(context);
    return is_valid;
}

/* A token has the two numbers side by side (RFC 7518 §3.4), and OpenSSL takes them in DER. */
static bool verify_ecdsa(const struct jwk *key, struct text message, struct text signature) {
    size_t size = key->algorithm->coordinate_size;
    if (signature.length != 2 * size)
        return false;
    BIGNUM *r = number_of((struct text){signature.data, size});
    BIGNUM *s = number_of(text_after(signature, size));
    ECDSA_SIG *pair = ECDSA_SIG_new();
    unsigned char *der = NULL;
    int length = 0;
    if (r && s && pair && ECDSA_SIG_set0(pair, r, s)) {
        length = i2d_ECDSA_SIG(pair, &der);
    } else {
        BN_free(r);
        BN_free(s);
    }
    bool is_valid = length > 0 && verify(key, message, (struct text){(char *)der, (size_t)length});
    OPENSSL_free(der);
    ECDSA_SIG_free(pair);
    return is_valid;
}

bool jwk_verifies(const struct jwk *key, struct text message, struct text signature) {
    bool is_valid =
        (key->algorithm->scheme == ECDSA ? verify_ecdsa : verify)(key, message, signature);
    ERR_clear_error();
    return is_valid;
}
