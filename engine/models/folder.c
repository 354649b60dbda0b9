#include "engine/models/folder.h"

#include "engine/memory/object_report.h"
#include "engine/models/model_config.h"
#include "engine/models/model_file.h"
#include "rpc/base/file.h"
#include "rpc/base/log.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>

enum { MAX_CONFIG_SIZE = 1 << 20 };

#define EXTENSION ".onnx"

/* After a failure that concerns the whole folder, the functions below do nothing more. */
struct scan {
    struct model_listing *listing;
    size_t capacity;
    struct status status;
};

static void fail_no_memory(struct scan *scan) {
    if (scan->status.code == RPC_OK)
        scan->status = status_no_memory();
}

/* Moves the string into the listing's arena. */
static const char *keep(struct scan *scan, struct string *string) {
    char *copy = string->is_broken ? NULL : arena_copy(&scan->listing->arena, string_text(string));
    if (!copy)
        fail_no_memory(scan);
    string_fini(string);
    return copy ? copy : "";
}

static const char *join(struct scan *scan, const char *first, const char *separator,
                        const char *second) {
    struct string joined = {0};
    string_printf(&joined, "%s%s%s", first, separator, second);
    return keep(scan, &joined);
}

static void add_entry(struct scan *scan, struct model_entry entry) {
    struct model_listing *listing = scan->listing;
    if (scan->status.code == RPC_OK && listing->count == MAX_MODELS)
        scan->status =
            status_new(RPC_FAILED_PRECONDITION, "it has more than %d models", MAX_MODELS);
    if (scan->status.code == RPC_OK && listing->count == scan->capacity) {
        scan->capacity = 2 * scan->capacity + 16;
        struct model_entry *grown = reallocarray(listing->entries, scan->capacity, sizeof entry);
        if (grown)
            listing->entries = grown;
        else
            fail_no_memory(scan);
    }
    if (scan->status.code == RPC_OK)
        listing->entries[listing->count++] = entry;
}

static int compare_entries(const void *left, const void *right) {
    const struct model_entry *a = left, *b = right;
    int order = strcmp(a->name, b->name);
    return order ? order : (a->version < b->version) - (a->version > b->version);
}

static void sort_entries(struct model_listing *listing, size_t first) {
    if (listing->count > first)
        qsort(listing->entries + first, listing->count - first, sizeof *listing->entries,
              compare_entries);
}

/* Follows links, as Kubernetes' volumes need. */
static bool is_folder(const char *path) {
    struct stat file;
    return stat(path, &file) == 0 && S_ISDIR(file.st_mode);
}

static bool exists(const char *path) {
    struct stat file;
    return lstat(path, &file) == 0 || errno != ENOENT;
}

/* Skips hidden files. Returns NULL at the end. */
static const char *next_name(DIR *folder) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread uses this stream.
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_name[0] != '.')
            return entry->d_name;
    return NULL;
}

/* Triton's layout. Each of these returns the model's problem, or NULL. */

/* A shortage fails the whole scan, because it must not take a working model out of service. */
static const char *describe_error(struct scan *scan, const char *what, int error) {
    if (scan->status.code == RPC_OK && model_file_code(error) == RPC_RESOURCE_EXHAUSTED)
        scan->status = status_new(RPC_RESOURCE_EXHAUSTED, "%s", errno_text(error));
    return join(scan, what, " cannot be read: ", errno_text(error));
}

static const char *read_config(struct scan *scan, const char *folder, struct model_entry *model,
                               struct model_config *config) {
    const char *path = join(scan, folder, "/", "config.pbtxt"), *problem = NULL;
    struct stat file;
    if (!exists(path))
        return NULL;
    if (stat(path, &file) == 0 && !S_ISREG(file.st_mode)) /* A pipe would block this thread. */
        return "config.pbtxt is not a regular file";
    struct string text = {0};
    int error = file_read(path, MAX_CONFIG_SIZE, &text);
    model->config.length = text.length;
    model->config.data = keep(scan, &text);
    if (error)
        return describe_error(scan, "config.pbtxt", error);
    if (scan->status.code != RPC_OK)
        return "out of memory";
    struct status status = model_config_parse(model->config, text_of(model->name), config);
    if (status.code == RPC_RESOURCE_EXHAUSTED)
        fail_no_memory(scan);
    if (status.code != RPC_OK)
        problem = join(scan, "config.pbtxt", " ", status_message(&status).data);
    status_fini(&status);
    return problem;
}

/* A version's folder without the model's file is no version, so one that is being filled is safe.
 * A model of several files may be a folder in the file's place, with model.onnx inside. */
static const char *add_versions(struct scan *scan, const char *folder, struct model_entry model,
                                const struct model_config *config) {
    struct model_listing *listing = scan->listing;
    const char *file_name = config->file_name[0] ? config->file_name : "model" EXTENSION;
    size_t first = listing->count, kept = first;
    DIR *versions = opendir(folder);
    if (!versions)
        return describe_error(scan, "its folder", errno);
    for (const char *name; scan->status.code == RPC_OK && (name = next_name(versions));) {
        uint64_t version;
        if (!text_to_number(text_of(name), INT64_MAX, &version))
            continue;
        model.version = version;
        model.path = join(scan, join(scan, folder, "/", name), "/", file_name);
        if (is_folder(model.path))
            model.path = join(scan, model.path, "/", "model" EXTENSION);
        if (exists(model.path))
            add_entry(scan, model);
    }
    closedir(versions);
    if (listing->count == first)
        return join(scan, "it has no version; put the model in its folder as 1", "/", file_name);
    sort_entries(listing, first);
    for (size_t i = first; i < listing->count; i++)
        if (model_config_serves(config, listing->entries[i].version, i - first))
            listing->entries[kept++] = listing->entries[i];
    listing->count = kept;
    return kept > first ? NULL : "none of the versions that config.pbtxt names exists";
}

static void add_model_folder(struct scan *scan, const char *folder, struct model_entry model) {
    struct model_config config = {0};
    const char *problem = read_config(scan, folder, &model, &config);
    if (!problem)
        problem = add_versions(scan, folder, model, &config);
    if (problem)
        add_entry(scan, (struct model_entry){model.name, model.version, .problem = problem,
                                             .config = model.config});
    model_config_fini(&config);
}

/* The whole folder. */

static void add_model(struct scan *scan, const char *folder, const char *file_name,
                      struct text wanted) {
    struct text name = text_of(file_name);
    size_t stem = name.length - size_min(name.length, strlen(EXTENSION));
    bool has_extension = text_equals_ignoring_case(text_after(name, stem), TEXT(EXTENSION));
    if (wanted.data && !text_starts_with(name, wanted))
        return;
    const char *path = join(scan, folder, "/", file_name);
    bool has_versions = is_folder(path);
    if (!has_versions)
        name.length = has_extension ? stem : 0;
    struct status status = object_check_name(name);
    struct string copy = {0};
    if (status.code == RPC_OK && (!wanted.data || text_equals(name, wanted))) {
        string_add(&copy, name);
        struct model_entry model = {keep(scan, &copy), .version = 1, .path = path};
        if (has_versions)
            add_model_folder(scan, path, model);
        else
            add_entry(scan, model);
    }
    status_fini(&status);
}

/* Chooses between two entries with one name and version, as of NAME.onnx and NAME/. */
static struct model_entry merge(struct model_entry a, struct model_entry b) {
    struct model_entry file = a.path ? a : b, other = a.path ? b : a;
    const char *problem =
        other.path ? "two files have its name and version; remove one"
        : other.config.length && file.path
            ? "config.pbtxt does not apply to NAME.onnx; move that to NAME/1/model.onnx"
            : NULL; /* A folder without versions may hold external data. */
    return problem ? (struct model_entry){a.name, a.version, .problem = problem} : file;
}

static void merge_duplicates(struct model_listing *listing) {
    size_t kept = 0;
    for (size_t i = 0; i < listing->count; i++) {
        struct model_entry *entry = &listing->entries[i];
        struct model_entry *last = kept ? &listing->entries[kept - 1] : NULL;
        if (!last || compare_entries(last, entry) != 0)
            listing->entries[kept++] = *entry;
        else
            *last = merge(*last, *entry);
    }
    listing->count = kept;
}

struct status model_listing_read(struct model_listing *listing, const char *folder,
                                 struct text name) {
    struct scan scan = {.listing = listing};
    DIR *models = opendir(folder);
    if (!models)
        return status_new(model_file_code(errno), "%s", errno_text(errno));
    for (const char *file_name; scan.status.code == RPC_OK && (file_name = next_name(models));)
        add_model(&scan, folder, file_name, name);
    closedir(models);
    sort_entries(listing, 0);
    merge_duplicates(listing);
    return scan.status;
}

void model_listing_fini(struct model_listing *listing) {
    free(listing->entries);
    arena_fini(&listing->arena);
    *listing = (struct model_listing){0};
}
