#include "rpc/base/log.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

void log_line(const char *format, ...) {
    char line[1024] = "fangate: "; /* Within PIPE_BUF, so lines do not interleave. */
    size_t length = strlen(line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + length, sizeof line - length, format, arguments);
    va_end(arguments);
    for (; line[length]; length++)
        if ((unsigned char)line[length] < ' ' || line[length] == '\x7f')
            line[length] = '?';
    line[length++] = '\n';

    struct pollfd output = {.fd = STDERR_FILENO, .events = POLLOUT};
    if (poll(&output, 1, 0) == 1 && write(STDERR_FILENO, line, length) < 0)
        return; /* The error cannot be reported anywhere. */
}

const char *errno_text(int error) {
    static _Thread_local char storage[96];
    return strerror_r(error, storage, sizeof storage);
}
