#include "test/fuzz/offline.h"

#include "rpc/base/file.h"

#include <dirent.h>
#include <errno.h>
#include <netdb.h>
#include <openssl/ssl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

static struct {
    const char *path;
    struct text contents;
} files[8];

bool (*offline_on_dial)(int fd);

void offline_set_file(const char *path, struct text contents) {
    size_t i = 0;
    while (files[i].path && strcmp(files[i].path, path) != 0)
        CHECK(++i < LENGTH(files));
    files[i].path = path;
    files[i].contents = contents;
}

static struct text find_file(const char *path) {
    for (size_t i = 0; i < LENGTH(files) && files[i].path; i++)
        if (strcmp(files[i].path, path) == 0)
            return files[i].contents;
    errno = ENOENT;
    return (struct text){0};
}

/* The linker sends our calls of these three here, and leaves the libraries' alone. */

__attribute__((used)) __typeof__(file_read) read_offline __asm__("__wrap_file_read");
int read_offline(const char *path, size_t limit, struct string *out) {
    struct text contents = find_file(path);
    string_add(out, contents);
    return contents.data ? 0 : ENOENT;
}

__attribute__((used)) __typeof__(opendir) list_offline __asm__("__wrap_opendir");
DIR *list_offline(const char *path) {
    errno = ENOENT;
    return NULL;
}

__attribute__((used)) int open_offline(const char *path, int flags, ...) __asm__("__wrap_open");
int open_offline(const char *path, int flags, ...) {
    struct text contents = find_file(path);
    int fd = contents.data ? memfd_create(path, MFD_CLOEXEC) : -1;
    CHECK(!contents.data ||
          pwrite(fd, contents.data, contents.length, 0) == (ssize_t)contents.length);
    return fd;
}

int SSL_CTX_set_default_verify_paths(SSL_CTX *context) {
    return 1;
}

int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t length) {
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    CHECK(dup2(ends[0], fd) == fd);
    close(ends[0]);
    if (offline_on_dial && offline_on_dial(ends[1]))
        return 0;
    close(ends[1]);
    errno = ECONNREFUSED;
    return -1;
}

int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t length) {
    check_fail("a target binds nothing", __FILE__, __LINE__);
}

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **out) {
    check_fail("a target resolves nothing", __FILE__, __LINE__);
}

/* Without a channel, c-ares cannot be asked anything. The prototype differs between its versions.
 */
int open_no_channel(void) __asm__("ares_init_options");
int open_no_channel(void) {
    check_fail("a target resolves nothing", __FILE__, __LINE__);
}
