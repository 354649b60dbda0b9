#include "tls/names.h"

#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool add(struct tls_names *names, const ASN1_STRING *value, enum tls_name_kind kind,
                bool is_host) {
    unsigned char *text;
    int length = ASN1_STRING_to_UTF8(&text, value);
    if (length < 0)
        return false;
    if (strlen((char *)text) == (size_t)length)
        names->at[names->count++] = (struct tls_name){(char *)text, kind, is_host};
    else
        OPENSSL_free(text);
    return true;
}

bool tls_names_init(struct tls_names *names, X509 *certificate) {
    GENERAL_NAMES *alternatives = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    int count = alternatives ? sk_GENERAL_NAME_num(alternatives) : 0;
    *names = (struct tls_names){.at = calloc((size_t)count + 1, sizeof *names->at)};
    bool is_complete = names->at, has_host = false;
    for (int i = 0; i < count && is_complete; i++) {
        const GENERAL_NAME *name = sk_GENERAL_NAME_value(alternatives, i);
        has_host |= name->type == GEN_DNS;
        if (name->type == GEN_DNS)
            is_complete = add(names, name->d.ia5, TLS_NAME_DNS, true);
        else if (name->type == GEN_URI)
            is_complete = add(names, name->d.ia5, TLS_NAME_URI, false);
        else if (name->type == GEN_EMAIL)
            is_complete = add(names, name->d.ia5, TLS_NAME_EMAIL, false);
    }
    GENERAL_NAMES_free(alternatives);

    const X509_NAME *subject = X509_get_subject_name(certificate);
    int index = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    if (is_complete && index >= 0)
        is_complete = add(names, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, index)),
                          TLS_NAME_COMMON, !has_host);
    return is_complete;
}

void tls_names_fini(struct tls_names *names) {
    for (size_t i = 0; i < names->count; i++)
        OPENSSL_free(names->at[i].text);
    free(names->at);
    *names = (struct tls_names){0};
}

static bool is_same_host(const char *name, const char *host, size_t length) {
    size_t own_length = strlen(name);
    own_length -= own_length && name[own_length - 1] == '.';
    return own_length == length && strncasecmp(name, host, length) == 0;
}

enum tls_match tls_names_match_host(const struct tls_names *names, const char *host,
                                    size_t length) {
    length -= length && host[length - 1] == '.';
    const char *parent = memchr(host, '.', length);
    enum tls_match best = TLS_MATCH_NONE;
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->at[i].text;
        if (!names->at[i].is_host)
            continue;
        if (is_same_host(name, host, length))
            return TLS_MATCH_EXACT;
        if (name[0] == '*' && parent &&
            is_same_host(name + 1, parent, length - (size_t)(parent - host)))
            best = TLS_MATCH_WILDCARD;
    }
    return best;
}

bool tls_names_include(const struct tls_names *names, const char *name) {
    for (size_t i = 0; i < names->count; i++)
        if ((names->at[i].is_host ? strcasecmp : strcmp)(names->at[i].text, name) == 0)
            return true;
    return false;
}
