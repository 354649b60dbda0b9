#include "rpc/transport/client_cert.h"

#include <stdlib.h>

/* Names that would make the header longer than this are left out, so that backends accept it. */
enum { LONGEST_HEADER = 4096 };

/* A name cannot end its own value: separators are quoted, and quotes are percent-encoded. */
static void add_name(struct string *out, const char *key, const char *name) {
    size_t start = out->length;
    const char *quote = strpbrk(name, ",;=") ? "\"" : "";
    string_printf(out, ";%s=%s", key, quote);
    for (const char *at = name; *at && out->length <= LONGEST_HEADER; at++) {
        if (*at > ' ' && *at <= '~' && *at != '"' && *at != '\\')
            string_add(out, (struct text){at, 1});
        else
            string_printf(out, "%%%02X", (unsigned char)*at);
    }
    string_add(out, text_of(quote));
    if (out->length > LONGEST_HEADER)
        out->data[out->length = start] = '\0';
}

static void add_names(struct string *out, const char *key, const struct tls_names *names,
                      enum tls_name_kind kind) {
    for (size_t i = 0; i < names->count; i++)
        if (names->at[i].kind == kind)
            add_name(out, key, names->at[i].text);
}

void client_cert_describe(struct tls_session *session, struct string *out) {
    if (!tls_session_has_client_certificate(session))
        return;
    uint8_t hash[TLS_HASH_SIZE];
    char *subject = tls_session_client_subject(session);
    const struct tls_names *names = tls_session_client_names(session);
    if (subject && names && tls_session_client_hash(session, hash)) {
        string_add(out, TEXT("Hash="));
        for (size_t i = 0; i < sizeof hash; i++)
            string_printf(out, "%02x", hash[i]);
        if (out->length + strlen(subject) + sizeof ";Subject=\"\"" <= LONGEST_HEADER)
            string_printf(out, ";Subject=\"%s\"", subject);
        add_names(out, "URI", names, TLS_NAME_URI);
        add_names(out, "DNS", names, TLS_NAME_DNS);
    } else {
        out->is_broken = true;
    }
    free(subject);
}
