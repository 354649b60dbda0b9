#include "rpc/base/file.h"

#include <errno.h>
#include <stdio.h>

int file_read(const char *path, size_t limit, struct string *out) {
    FILE *file = fopen(path, "rbe");
    if (!file)
        return errno;
    char block[16 << 10];
    size_t total = 0;
    for (size_t length; total <= limit && (length = fread(block, 1, sizeof block, file));) {
        string_add(out, (struct text){block, length});
        total += length;
    }
    int error = ferror(file) ? errno : total > limit ? EFBIG : out->is_broken ? ENOMEM : 0;
    fclose(file);
    return error;
}
