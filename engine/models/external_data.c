#include "engine/models/external_data.h"

#include "engine/models/model_file.h"
#include "rpc/base/file.h"
#include "rpc/base/log.h"
#include "rpc/protobuf/field_numbers.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Field numbers in onnx.proto. */
enum { MODEL_GRAPH = 7, GRAPH_INITIALIZER = 5, TENSOR_EXTERNAL_DATA = 13 };

/* Returns absent text if the TensorProto holds its own values. */
static struct text find_location(struct text tensor) {
    struct wire_reader reader = {.rest = tensor};
    for (struct text entry; wire_next_bytes(&reader, TENSOR_EXTERNAL_DATA, &entry);)
        if (text_equals(wire_find_bytes(entry, ENTRY_KEY), TEXT("location")))
            return wire_find_bytes(entry, ENTRY_VALUE);
    return (struct text){0};
}

static bool stays_in_folder(struct text name) {
    if (name.data[0] == '/' || memchr(name.data, '\0', name.length))
        return false;
    while (name.data)
        if (text_equals(text_split(&name, '/'), TEXT("..")))
            return false;
    return true;
}

static bool has_file(const struct external_data *data, const char *name) {
    for (size_t i = 0; i < data->count; i++)
        if (data->names[i] && strcmp(name, data->names[i]) == 0)
            return true;
    return false;
}

/* Returns zero or an errno value. */
static int read_contents(int fd, char **contents, size_t *size) {
    struct stat file;
    if (fd < 0 || fstat(fd, &file) < 0)
        return errno;
    if (!(*contents = malloc((size_t)file.st_size + 1)))
        return ENOMEM;
    ssize_t length = file_read_at(fd, *contents, (size_t)file.st_size, 0);
    *size = (size_t)length;
    return length < 0 ? errno : 0;
}

static struct status add_file(struct external_data *data, const char *folder, struct text name) {
    struct text quoted = text_clip(name, 100);
    char path[PATH_MAX], key[PATH_MAX];
    if (!stays_in_folder(name) ||
        snprintf(path, sizeof path, "%s/%.*s", folder, TEXT_ARGS(name)) >= (int)sizeof path)
        return status_new(RPC_FAILED_PRECONDITION,
                          "its external data \"%.*s\" is not within its folder", TEXT_ARGS(quoted));
    /* The runtime removes one "./" from our name for the file, but none from the model's. */
    snprintf(key, sizeof key, "%s%.*s", text_starts_with(name, TEXT("./")) ? "./" : "",
             TEXT_ARGS(name));
    if (has_file(data, key))
        return (struct status){0};
    size_t index = data->count++;
    if (!(data->names[index] = strdup(key)))
        return status_no_memory();
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* A FIFO would wait for a writer. */
    int error = read_contents(fd, &data->contents[index], &data->sizes[index]);
    if (fd >= 0)
        close(fd);
    if (!error)
        return (struct status){0};
    return status_new(model_file_code(error), "its external data \"%.*s\" cannot be read: %s",
                      TEXT_ARGS(quoted), errno_text(error));
}

static bool next_location(struct wire_reader *graph, struct text *location) {
    for (struct text tensor; wire_next_bytes(graph, GRAPH_INITIALIZER, &tensor);)
        if ((*location = find_location(tensor)).length)
            return true;
    return false;
}

/* A malformed model is left for the runtime to refuse. */
struct status external_data_read(struct external_data *data, struct text model,
                                 const char *folder) {
    const struct wire_reader graph = {.rest = wire_find_bytes(model, MODEL_GRAPH)};
    struct text name;
    size_t most = 0;
    for (struct wire_reader reader = graph; next_location(&reader, &name);)
        most++;
    if (most == 0)
        return (struct status){0};
    data->names = calloc(most, sizeof *data->names);
    data->contents = calloc(most, sizeof *data->contents);
    data->sizes = calloc(most, sizeof *data->sizes);
    if (!data->names || !data->contents || !data->sizes)
        return status_no_memory();
    struct status status = {0};
    for (struct wire_reader reader = graph; !status.code && next_location(&reader, &name);)
        status = add_file(data, folder, name);
    return status;
}

void external_data_fini(struct external_data *data) {
    for (size_t i = 0; i < data->count; i++) {
        free(data->names[i]);
        free(data->contents[i]);
    }
    free(data->names);
    free(data->contents);
    free(data->sizes);
    *data = (struct external_data){0};
}
