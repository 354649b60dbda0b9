#include "engine/models/model_file.h"

#include "engine/devices/failure.h"
#include "rpc/base/file.h"
#include "rpc/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum rpc_code model_file_code(int error) {
    return error == EMFILE || error == ENFILE || error == ENOMEM ? RPC_RESOURCE_EXHAUSTED
                                                                 : RPC_FAILED_PRECONDITION;
}

static struct status failure_of_reading(void) {
    return status_new(model_file_code(errno), "its file cannot be read: %s", errno_text(errno));
}

static bool identify(struct model_file *file) {
    static const char suffixes[][8] = {".data", "_data"};
    for (size_t i = 0; i < LENGTH(suffixes); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s%s", file->path, suffixes[i]);
        if (stat(path, &file->identities[i + 1]) < 0)
            file->identities[i + 1] = (struct stat){0};
    }
    return fstat(file->fd, &file->identities[0]) == 0;
}

struct status model_file_open(struct model_file *file, const char *path) {
    *file = (struct model_file){.fd = -1, .path = strdup(path)};
    file->folder = strndup(path, (size_t)(strrchr(path, '/') - path));
    if (!file->path || !file->folder)
        return failure_of_memory(strlen(path));
    file->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* A FIFO would wait for a writer. */
    if (file->fd < 0 || !identify(file))
        return failure_of_reading();
    if (!S_ISREG(file->identities[0].st_mode))
        return status_new(RPC_FAILED_PRECONDITION, "its file is not a regular file");
    return (struct status){0};
}

void model_file_close(struct model_file *file) {
    if (file->fd >= 0)
        close(file->fd);
    free(file->path);
    free(file->folder);
}

bool model_file_is_same(const struct model_file *a, const struct model_file *b) {
    for (size_t i = 0; i < LENGTH(a->identities); i++)
        if (!file_is_same(&a->identities[i], &b->identities[i]))
            return false;
    return strcmp(a->path, b->path) == 0;
}

struct status model_file_check(const struct model_file *file) {
    struct model_file now = *file;
    if (identify(&now) && model_file_is_same(file, &now))
        return (struct status){0};
    return status_new(
        RPC_FAILED_PRECONDITION,
        "its files changed after they were opened; reload the gateway to read them afresh");
}

struct status model_file_load(int fd, const char *folder, void **session) {
    struct stat identity;
    if (fstat(fd, &identity) < 0)
        return failure_of_reading();
    if (identity.st_size == 0 || identity.st_size > WIRE_MAX_SIZE)
        return status_new(RPC_FAILED_PRECONDITION,
                          identity.st_size
                              ? "its file is over 2 GiB; save its weights as external data"
                              : "its file is empty");
    char *bytes = malloc((size_t)identity.st_size);
    if (!bytes)
        return failure_of_memory((size_t)identity.st_size);
    ssize_t length = file_read_at(fd, bytes, (size_t)identity.st_size, 0);
    struct text model = {bytes, (size_t)length};
    struct external_data weights = {0};
    struct status status =
        length < 0 ? failure_of_reading() : external_data_read(&weights, model, folder);
    if (status.code == RPC_OK)
        status = model_runtime->load(model, &weights, folder, session);
    external_data_fini(&weights);
    free(bytes);
    return status;
}
