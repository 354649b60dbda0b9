#include "rpc/base/file.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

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

ssize_t file_read_at(int fd, void *out, size_t size, size_t offset) {
    size_t done = 0;
    while (done < size) {
        ssize_t length = pread(fd, (char *)out + done, size - done, (off_t)(offset + done));
        if (length == 0)
            break;
        if (length < 0 && errno != EINTR)
            return -1;
        done += length > 0 ? (size_t)length : 0;
    }
    return (ssize_t)done;
}

bool file_is_same(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}
