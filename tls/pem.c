#include "tls/pem.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/buffer.h>
#include <openssl/err.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#define BEGIN "-----BEGIN "
#define END "-----END "
#define DASHES "-----"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define OUT_OF_MEMORY "out of memory"

enum {
    LARGEST_FILE = 16 << 20,
    READ_SIZE = 16 << 10,
    LONGEST_LABEL = 40,
    BASE64_LINE_SIZE = 60, /* Most writers make lines of 64 or 76. */
};

struct scanner {
    struct tls_pem *pem;
    const X509 *leaf;
    const char *at, *end;
    size_t line;
};

__attribute__((format(printf, 2, 3))) static bool fail(struct tls_pem *pem, const char *format,
                                                       ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(pem->cause, sizeof pem->cause, format, arguments);
    va_end(arguments);
    return false;
}

/* Scanning. */

static size_t remaining(const struct scanner *scanner) {
    return (size_t)(scanner->end - scanner->at);
}

static bool take(struct scanner *scanner, const char *word) {
    size_t length = strlen(word);
    bool is_there = remaining(scanner) >= length && memcmp(scanner->at, word, length) == 0;
    scanner->at += is_there ? length : 0;
    return is_there;
}

/* Concatenated files may have a byte order mark on any line. */
static void skip_space(struct scanner *scanner) {
    for (;;) {
        if (take(scanner, "\r\n") || take(scanner, "\n") || take(scanner, "\r"))
            scanner->line++;
        else if (!take(scanner, " ") && !take(scanner, "\t") && !take(scanner, BYTE_ORDER_MARK))
            return;
    }
}

/* Takes the rest of the line, without its ending, and returns its length. */
static size_t take_line(struct scanner *scanner) {
    const char *start = scanner->at;
    while (remaining(scanner) && *scanner->at != '\n' && *scanner->at != '\r')
        scanner->at++;
    return (size_t)(scanner->at - start);
}

static bool is_base64(char c) {
    return isalnum((unsigned char)c) || c == '+' || c == '/';
}

/* Text between blocks, such as `openssl x509 -text` writes. */

static bool has_marker(const char *line, size_t length) {
    static const char *const markers[] = {"--BEGIN", "--END", "BEGIN CERTIFICATE",
                                          "END CERTIFICATE"};
    for (size_t i = 0; i < sizeof markers / sizeof *markers; i++)
        if (memmem(line, length, markers[i], strlen(markers[i])))
            return true;
    return false;
}

static bool is_line_of_base64(const char *line, size_t length) {
    size_t run = 0;
    bool is_hex = true; /* A hex line is a fingerprint, not base64. */
    for (; run < length && is_base64(line[run]); run++)
        is_hex &= isxdigit((unsigned char)line[run]) != 0;
    return run >= BASE64_LINE_SIZE && !is_hex;
}

static bool skip_text(struct scanner *scanner) {
    const char *line = scanner->at;
    size_t length = take_line(scanner);
    if (*line == '#')
        return true;
    bool is_cut_short =
        !remaining(scanner) && length < sizeof BEGIN && memcmp(line, BEGIN, length) == 0;
    if (is_cut_short || has_marker(line, length) || is_line_of_base64(line, length))
        return fail(scanner->pem,
                    "line %zu is part of a block whose BEGIN line is missing or damaged; copy the "
                    "block again",
                    scanner->line);
    return true;
}

/* Blocks. The functions that return a string return an error message or NULL. */

static bool take_label(struct scanner *scanner, char label[LONGEST_LABEL + 1]) {
    size_t length = 0;
    while (length < LONGEST_LABEL && remaining(scanner) && *scanner->at != '-' &&
           isprint((unsigned char)*scanner->at))
        label[length++] = *scanner->at++;
    label[length] = '\0';
    return take(scanner, DASHES);
}

/* Takes the body and the END line, and leaves the decoded bytes in `bytes`. */
static const char *take_body(struct scanner *scanner, const char *label, BUF_MEM *bytes) {
    const char *dash = memchr(scanner->at, '-', remaining(scanner));
    size_t room = dash ? (size_t)(dash - scanner->at) : 0, length = 0, padding = 0;
    if (!dash)
        return "has no END line; the file may have been cut short";
    if (!BUF_MEM_grow_clean(bytes, 2 * room + 1))
        return "cannot be read: " OUT_OF_MEMORY;
    unsigned char *digits = (unsigned char *)bytes->data + room;
    for (skip_space(scanner); scanner->at < dash; skip_space(scanner)) {
        char c = *scanner->at++;
        if (c != '=' && (padding || !is_base64(c)))
            return "has a character that is not base64; copy it again";
        padding += c == '=';
        digits[length++] = (unsigned char)c;
    }
    if (!take(scanner, END) || !take(scanner, label) || !take(scanner, DASHES))
        return "has no END line that matches its BEGIN line; copy it again";
    int size = EVP_DecodeBlock((unsigned char *)bytes->data, digits, (int)length);
    if (size <= 0 || padding > 2)
        return "is empty, or has lost some characters; copy it again";
    bytes->length = (size_t)size - padding;
    return NULL;
}

static const char *add_certificate(struct tls_pem *pem, const BUF_MEM *bytes) {
    const unsigned char *start = (const unsigned char *)bytes->data, *at = start;
    X509 *certificate = d2i_X509_AUX(NULL, &at, (long)bytes->length);
    const char *error = NULL;
    if (!certificate || at != start + bytes->length || !X509_get0_pubkey(certificate))
        error = "is not one whole certificate; copy it again";
    else if (!X509_add_cert(pem->certificates, certificate,
                            X509_ADD_FLAG_UP_REF | X509_ADD_FLAG_NO_DUP))
        error = "cannot be read: " OUT_OF_MEMORY;
    X509_free(certificate);
    return error;
}

static const char *add_key(struct tls_pem *pem, const BUF_MEM *bytes, const X509 *leaf) {
    const unsigned char *at = (const unsigned char *)bytes->data;
    EVP_PKEY *key = d2i_AutoPrivateKey(NULL, &at, (long)bytes->length);
    if (!key)
        return "is not one whole key; copy it again";
    pem->has_keys = true;
    if (!pem->key && X509_check_private_key(leaf, key) == 1)
        pem->key = key;
    else
        EVP_PKEY_free(key);
    return NULL;
}

static bool ends_with(const char *label, const char *ending) {
    size_t length = strlen(label);
    return length >= strlen(ending) && strcmp(label + length - strlen(ending), ending) == 0;
}

static const char *add_block(struct scanner *scanner, const char *label, const BUF_MEM *bytes,
                             bool is_encrypted) {
    if (strcmp(label, "CERTIFICATE") == 0 || strcmp(label, "TRUSTED CERTIFICATE") == 0 ||
        strcmp(label, "X509 CERTIFICATE") == 0)
        return add_certificate(scanner->pem, bytes);
    if (ends_with(label, "PRIVATE KEY")) {
        scanner->pem->has_encrypted_key |= is_encrypted;
        return scanner->leaf && !is_encrypted ? add_key(scanner->pem, bytes, scanner->leaf) : NULL;
    }
    if (strcmp(label, "X509 CRL") == 0)
        return "is a revocation list, which would not be checked; remove it";
    if (strcmp(label, "PKCS7") == 0)
        return "is PKCS #7; convert it with `openssl pkcs7 -print_certs`";
    /* Tools leave these beside a key or a certificate, and they grant nothing. */
    bool is_harmless = ends_with(label, " PARAMETERS") || ends_with(label, "CERTIFICATE REQUEST") ||
                       ends_with(label, "PUBLIC KEY");
    return is_harmless ? NULL : "is not a certificate or a private key";
}

/* The scanner must be just past BEGIN. */
static bool read_block(struct scanner *scanner) {
    size_t line = scanner->line;
    char label[LONGEST_LABEL + 1];
    if (!take_label(scanner, label))
        return fail(scanner->pem, "the BEGIN line on line %zu is damaged or cut short", line);
    bool is_encrypted = strcmp(label, "ENCRYPTED PRIVATE KEY") == 0;
    for (skip_space(scanner); take(scanner, "Proc-Type:") || take(scanner, "DEK-Info:");
         skip_space(scanner)) {
        is_encrypted = true;
        take_line(scanner);
    }
    BUF_MEM *bytes = BUF_MEM_new();
    const char *error = bytes ? take_body(scanner, label, bytes) : "cannot be read: " OUT_OF_MEMORY;
    if (!error)
        error = add_block(scanner, label, bytes, is_encrypted);
    BUF_MEM_free(bytes); /* This also erases the decoded bytes. */
    return !error || fail(scanner->pem, "the %s block on line %zu %s", label, line, error);
}

bool tls_pem_parse(struct tls_pem *pem, const char *text, size_t length, const X509 *leaf) {
    struct scanner scanner = {pem, leaf, text, text + length, .line = 1};
    if (!(pem->certificates = sk_X509_new_null()))
        return fail(pem, OUT_OF_MEMORY);
    if (memchr(text, '\0', length))
        return fail(pem,
                    "it is UTF-16, or binary such as DER or PKCS #12; save it as PEM in ASCII");
    bool is_valid = true;
    for (skip_space(&scanner); is_valid && remaining(&scanner); skip_space(&scanner))
        is_valid = take(&scanner, BEGIN) ? read_block(&scanner) : skip_text(&scanner);
    ERR_clear_error();
    return is_valid;
}

/* Returns zero or an errno. */
static int read_file(const char *path, BUF_MEM *contents) {
    int fd = open(path, O_RDONLY | O_CLOEXEC), error = fd < 0 ? errno : 0;
    for (ssize_t got = 1; !error && got;) {
        size_t length = contents->length;
        if (length > LARGEST_FILE)
            error = EFBIG;
        else if (!BUF_MEM_grow_clean(contents, length + READ_SIZE))
            error = ENOMEM;
        else if ((got = read(fd, contents->data + length, READ_SIZE)) < 0)
            error = errno;
        else
            contents->length = length + (size_t)got;
    }
    if (fd >= 0)
        close(fd);
    return error;
}

bool tls_pem_read(struct tls_pem *pem, const char *path, const X509 *leaf) {
    char storage[96];
    BUF_MEM *contents = BUF_MEM_new();
    pem->error = contents ? read_file(path, contents) : ENOMEM;
    bool is_valid = pem->error == EFBIG ? fail(pem, "it is over 16 MiB")
                    : pem->error ? fail(pem, "%s", strerror_r(pem->error, storage, sizeof storage))
                                 : tls_pem_parse(pem, contents->data, contents->length, leaf);
    BUF_MEM_free(contents);
    return is_valid;
}

void tls_pem_fini(struct tls_pem *pem) {
    sk_X509_pop_free(pem->certificates, X509_free);
    EVP_PKEY_free(pem->key);
}
