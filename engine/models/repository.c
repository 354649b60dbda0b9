#include "engine/models/repository.h"

#include <stdlib.h>

enum { MAX_LISTED = 10 }; /* Versions in an error message. */

/* The order of strcmp, for a name that need not end in NUL. */
static int compare_names(const char *name, struct text other) {
    size_t length = strlen(name), common = size_min(length, other.length);
    int order = other.data ? memcmp(name, other.data, common) : 0;
    return order ? order : (length > other.length) - (length < other.length);
}

/* If there is no such model, the empty range is where it would be. */
static struct model_range find_versions(const struct repository *repository, struct text name) {
    if (!repository)
        return (struct model_range){0};
    size_t first = 0, end;
    for (size_t high = repository->count; first < high;) {
        size_t middle = first + (high - first) / 2;
        if (compare_names(repository->models[middle]->name, name) < 0)
            first = middle + 1;
        else
            high = middle;
    }
    for (end = first;
         end < repository->count && !compare_names(repository->models[end]->name, name);)
        end++;
    return (struct model_range){repository->models + first, end - first};
}

struct status repository_find(const struct repository *repository, struct text name,
                              struct text version, struct model_range *out) {
    struct model_range all = *out = find_versions(repository, name);
    if (!all.count)
        return status_new(RPC_NOT_FOUND, "there is no model \"%.*s\"%s",
                          TEXT_ARGS(text_clip(name, OBJECT_NAME_SIZE)),
                          repository ? "" : ": the gateway has no engine.models");
    if (!version.length)
        return (struct status){0};
    for (size_t i = 0; i < all.count; i++) {
        *out = (struct model_range){all.at + i, 1};
        if (text_equals(version, text_of(all.at[i]->version_name)))
            return (struct status){0};
    }
    struct string versions = {0};
    for (size_t i = 0; i < size_min(all.count, MAX_LISTED); i++)
        string_printf(&versions, "%s%zu", i ? ", " : "", all.at[i]->version);
    struct status status =
        status_new(RPC_NOT_FOUND, "model \"%s\" has no version \"%.*s\"; it has %s%s",
                   all.at[0]->name, TEXT_ARGS(text_clip(version, 40)), string_text(&versions).data,
                   all.count > MAX_LISTED ? " and more" : "");
    string_fini(&versions);
    *out = (struct model_range){0};
    return status;
}

struct repository *repository_retain(struct repository *repository) {
    if (repository)
        atomic_fetch_add(&repository->references, 1);
    return repository;
}

void repository_release(struct repository *repository) {
    if (!repository || atomic_fetch_sub(&repository->references, 1) != 1)
        return;
    for (size_t i = 0; i < repository->count; i++)
        loadable_release(&repository->models[i]->loadable);
    arena_fini(&repository->arena);
    free(repository);
}

/* Building. */

/* Returns an empty repository with room for `capacity` models, or NULL when memory runs out. */
static struct repository *allocate(const struct model_settings *settings, size_t capacity) {
    struct repository *repository = calloc(1, sizeof *repository);
    if (!repository)
        return NULL;
    struct arena *arena = &repository->arena;
    struct model_batch_setting *batches =
        arena_allocate(arena, settings->batch_count, sizeof *batches);
    repository->references = 1;
    repository->models = arena_allocate(arena, capacity, sizeof(void *));
    repository->settings = (struct model_settings){arena_copy(arena, text_of(settings->folder)),
                                                   batches, settings->batch_count};
    bool is_whole = batches && repository->models && repository->settings.folder;
    for (size_t i = 0; i < settings->batch_count && is_whole; i++) {
        batches[i] = settings->batches[i];
        is_whole = (batches[i].name = arena_copy(arena, text_of(batches[i].name))) != NULL;
    }
    if (is_whole)
        return repository;
    repository_release(repository);
    return NULL;
}

static void share(struct repository *repository, struct model *const *first,
                  struct model *const *end) {
    for (; first < end; first++) {
        loadable_retain(&(*first)->loadable);
        repository->models[repository->count++] = *first;
    }
}

static bool add(struct repository *repository, struct engine_lock *lock,
                const struct model_entry *entry, const struct repository *previous) {
    size_t largest_batch = 0;
    for (size_t i = 0; i < repository->settings.batch_count; i++)
        if (strcmp(repository->settings.batches[i].name, entry->name) == 0)
            largest_batch = repository->settings.batches[i].rows;
    struct model *model = model_new(lock, entry, largest_batch);
    if (!model)
        return false;
    struct model_range old = find_versions(previous, text_of(entry->name));
    for (size_t i = 0; i < old.count; i++) {
        if (old.at[i]->version == model->version && model_is_same(model, old.at[i])) {
            loadable_release(&model->loadable);
            share(repository, old.at + i, old.at + i + 1);
            return true;
        }
    }
    repository->models[repository->count++] = model;
    return true;
}

/* With an absent `name`, the scan replaces all of `previous`. */
static struct status scan(struct engine_lock *lock, const struct model_settings *settings,
                          const struct repository *previous, struct text name,
                          struct repository **out) {
    struct model_listing listing = {0};
    struct status status = model_listing_read(&listing, settings->folder, name);
    struct repository *repository =
        status.code == RPC_OK
            ? allocate(settings, listing.count + (name.data ? previous->count : 0))
            : NULL;
    struct model_range replaced = find_versions(previous, name);
    bool is_whole = repository != NULL;
    if (is_whole && name.data)
        share(repository, previous->models, replaced.at);
    for (size_t i = 0; i < listing.count && is_whole; i++)
        is_whole = add(repository, lock, &listing.entries[i], previous);
    if (is_whole && name.data)
        share(repository, replaced.at + replaced.count, previous->models + previous->count);
    model_listing_fini(&listing);
    if (is_whole) {
        *out = repository;
        return status;
    }
    repository_release(repository);
    struct status failure =
        status.code == RPC_OK
            ? status_new(RPC_RESOURCE_EXHAUSTED,
                         "too little memory, or too few file descriptors, for the models")
            : status_new(status.code, "the folder of models cannot be read: %s",
                         status_message(&status).data);
    status_fini(&status);
    return failure;
}

struct status repository_new(struct engine_lock *lock, const struct model_settings *settings,
                             const struct repository *previous, struct repository **out) {
    struct status status = model_runtime_open();
    return status.code == RPC_OK ? scan(lock, settings, previous, (struct text){0}, out) : status;
}

struct status repository_rescan(struct engine_lock *lock, const struct repository *previous,
                                struct text name, struct repository **out) {
    return scan(lock, &previous->settings, previous, name.data ? name : TEXT(""), out);
}
