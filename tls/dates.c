#include "tls/dates.h"

#include "tls/identity.h"

#include <string.h>
#include <time.h>

static const struct tls_identity *identity_of(struct tls_certificates set) {
    return &set.context->identities[set.identity];
}

static const STACK_OF(X509) * stack_of(struct tls_certificates set) {
    const struct tls_identity *identity = identity_of(set);
    return set.file == TLS_FILE_CA ? identity->authorities : identity->certificates;
}

/* Returns zero for a date that cannot be parsed. */
static time_t seconds_of(const ASN1_TIME *date) {
    struct tm parts;
    return ASN1_TIME_to_tm(date, &parts) ? timegm(&parts) : 0;
}

static void describe(const X509 *certificate, const char *what, time_t when,
                     char cause[TLS_CAUSE_SIZE]) {
    char subject[96] = "", date[32] = "";
    struct tm parts;
    X509_NAME_oneline(X509_get_subject_name(certificate), subject, sizeof subject);
    if (gmtime_r(&when, &parts))
        strftime(date, sizeof date, "%F %T UTC", &parts);
    snprintf(cause, TLS_CAUSE_SIZE, "the certificate%s%s %s %s", *subject ? " " : "",
             subject + (*subject == '/'), what, date);
}

enum tls_validity tls_check_dates(struct tls_certificates set, char cause[TLS_CAUSE_SIZE]) {
    const STACK_OF(X509) *stack = stack_of(set);
    time_t now = time(NULL);
    int invalid_count = 0;
    for (int i = 0; i < sk_X509_num(stack); i++) {
        const X509 *certificate = sk_X509_value(stack, i);
        time_t from = seconds_of(X509_get0_notBefore(certificate));
        time_t until = seconds_of(X509_get0_notAfter(certificate));
        if ((from <= now && now <= until) || invalid_count++)
            continue;
        if (now > until)
            describe(certificate, "expired on", until, cause);
        else
            describe(certificate, "is not yet valid; it starts on", from, cause);
    }
    if (!invalid_count)
        return TLS_VALID;
    return set.file == TLS_FILE_CA && invalid_count < sk_X509_num(stack) ? TLS_PARTLY_VALID
                                                                         : TLS_INVALID;
}

uint64_t tls_earliest_expiry(struct tls_certificates set) {
    const STACK_OF(X509) *stack = stack_of(set);
    time_t earliest = 0;
    for (int i = 0; i < sk_X509_num(stack); i++) {
        time_t until = seconds_of(X509_get0_notAfter(sk_X509_value(stack, i)));
        earliest = i == 0 || until < earliest ? until : earliest;
    }
    return earliest > 0 ? (uint64_t)earliest : 0;
}

static const unsigned char *digest_of(struct tls_certificates set) {
    const struct tls_identity *identity = identity_of(set);
    return set.file == TLS_FILE_CA ? identity->trust : identity->chain;
}

bool tls_certificates_equal(struct tls_certificates one, struct tls_certificates other) {
    return memcmp(digest_of(one), digest_of(other), SHA256_DIGEST_LENGTH) == 0;
}

bool tls_certificates_share_a_name(struct tls_certificates one, struct tls_certificates other) {
    const struct tls_names *names = &identity_of(one)->names;
    for (const struct tls_name *name = names->at; name < names->at + names->count; name++)
        if (name->is_host && tls_names_match_host(&identity_of(other)->names, name->text,
                                                  strlen(name->text)) != TLS_MATCH_NONE)
            return true;
    return false;
}
