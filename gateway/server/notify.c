#include "gateway/server/notify.h"

#include "rpc/base/log.h"
#include "rpc/net/address.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Returns false on failure, with the cause in errno. A name that starts with @ is abstract. */
static bool send_to(struct text name, const char *message) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (name.length > sizeof address.sun_path) {
        errno = ENAMETOOLONG;
        return false;
    }
    memcpy(address.sun_path, name.data, name.length);
    if (name.data[0] == '@')
        address.sun_path[0] = '\0';
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    /* A lost message can get the service killed, so a full queue is worth a short wait. */
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){.tv_sec = 1}, sizeof(struct timeval));
    bool is_sent = sendto(fd, message, strlen(message), MSG_NOSIGNAL, (struct sockaddr *)&address,
                          (socklen_t)(offsetof(struct sockaddr_un, sun_path) + name.length)) >= 0;
    int error = errno;
    close(fd);
    errno = error;
    return is_sent;
}

void notify_service_manager(const char *format, ...) {
    const char *name = getenv("NOTIFY_SOCKET"); // NOLINT(concurrency-mt-unsafe): nothing sets it.
    if (!name || !*name)
        return;
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (!send_to(text_of(name), message))
        log_line("cannot notify %s (NOTIFY_SOCKET): %s", name, errno_text(errno));
}
