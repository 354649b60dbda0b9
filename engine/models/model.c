#include "engine/models/model.h"

#include "engine/devices/pool.h"
#include "engine/memory/lock.h"
#include "engine/models/measure.h"
#include "rpc/base/log.h"

#include <stdio.h>
#include <stdlib.h>

static struct model *model_of(struct loadable *loadable) {
    return CONTAINER_OF(loadable, struct model, loadable);
}

struct status model_refusal(const struct model *model) {
    return status_new(RPC_FAILED_PRECONDITION, "model \"%s\" version %zu is unavailable: %s",
                      model->name, model->version, status_message(&model->failure).data);
}

/* A shortage may pass. Any other failure lasts as long as the model, so that each call does not pay
 * for another attempt. Takes ownership of `status`, and returns what the waiting calls get. */
static struct status note_outcome(struct model *model, struct status status) {
    if (status.code == RPC_OK)
        return status;
    struct status result;
    if (status.code == RPC_RESOURCE_EXHAUSTED) {
        result = status_new(status.code, "model \"%s\" version %zu cannot be loaded now: %s",
                            model->name, model->version, status_message(&status).data);
    } else {
        pthread_mutex_lock(&model->lock);
        if (!model->has_failed)
            model->failure = status_take(&status);
        model->has_failed = true;
        pthread_mutex_unlock(&model->lock);
        result = model_refusal(model);
        log_line("%s", status_message(&result).data);
    }
    status_fini(&status);
    return result;
}

/* A change to the files outranks `status`, since it is the likely cause of any other failure. */
static struct status check_unchanged(const struct model *model, struct status status) {
    struct status change = model_file_check(&model->file);
    if (change.code == RPC_OK)
        return status;
    status_fini(&status);
    return change;
}

static struct status measure(struct loadable *loadable, size_t *size) {
    struct model *model = model_of(loadable);
    return model->has_failed
               ? model_refusal(model)
               : note_outcome(model, check_unchanged(model, model_measure(&model->file, size)));
}

static struct status read_signature(const struct model *model, void *session,
                                    struct signature *out) {
    struct status status = model_runtime->describe(session, out);
    if (status.code != RPC_OK)
        return status;
    struct status mismatch = signature_narrow(out, &model->config.declared);
    if (mismatch.code != RPC_OK)
        status = status_new(mismatch.code, "config.pbtxt does not match: %s",
                            status_message(&mismatch).data);
    status_fini(&mismatch);
    return status;
}

/* Two devices may load the model at once. */
static struct status learn_signature(struct model *model, void *session) {
    struct signature signature = {0};
    struct status status = read_signature(model, session, &signature);
    pthread_mutex_lock(&model->lock);
    bool is_first = status.code == RPC_OK && !model->has_signature;
    if (is_first) {
        model->signature = signature;
        model->has_signature = true;
    }
    pthread_mutex_unlock(&model->lock);
    if (!is_first)
        signature_fini(&signature);
    else if (model->largest_batch > 1 && !model_batch_limit(model))
        log_line("model \"%s\" runs without batches, because its first dimension is fixed",
                 model->name);
    return status;
}

static struct status load(struct loadable *loadable, void **session) {
    struct model *model = model_of(loadable);
    if (model->has_failed)
        return model_refusal(model);
    struct status status =
        check_unchanged(model, model_file_load(model->file.fd, model->file.folder, session));
    if (status.code == RPC_OK && !model->has_signature)
        status = learn_signature(model, *session);
    if (status.code != RPC_OK && *session)
        model_runtime->unload(*session);
    return note_outcome(model, status);
}

static void unload(void *session) {
    model_runtime->unload(session);
}

static void free_now(struct task *task) {
    struct model *model = CONTAINER_OF(task, struct model, freeing);
    model_file_close(&model->file);
    model_config_fini(&model->config);
    string_fini(&model->config_text);
    signature_fini(&model->signature);
    status_fini(&model->failure);
    pthread_mutex_destroy(&model->lock);
    free(model);
}

/* Closing a file that has been replaced frees its blocks, which is too slow for the engine lock. */
static void model_free(struct loadable *loadable) {
    struct model *model = model_of(loadable);
    model->freeing.run = free_now;
    if (model->file.identities[0].st_size <= LARGEST_FREED_AT_ONCE ||
        !pool_submit(model->engine_lock->housekeeping, &model->freeing))
        free_now(&model->freeing);
}

struct model *model_new(struct engine_lock *lock, const struct model_entry *entry,
                        size_t largest_batch) {
    static const struct loadable_ops ops = {measure, load, unload, model_free};
    struct model *model = calloc(1, sizeof *model);
    if (!model)
        return NULL;
    model->engine_lock = lock;
    model->file.fd = -1;
    model->version = entry->version;
    pthread_mutex_init(&model->lock, NULL);
    snprintf(model->name, sizeof model->name, "%s", entry->name);
    snprintf(model->version_name, sizeof model->version_name, "%zu", entry->version);
    string_add(&model->config_text, entry->config);
    model->failure = entry->problem ? status_new(RPC_FAILED_PRECONDITION, "%s", entry->problem)
                                    : model_config_parse(string_text(&model->config_text),
                                                         text_of(model->name), &model->config);
    if (model->failure.code == RPC_OK)
        model->failure = model_file_open(&model->file, entry->path);
    model->has_failed = model->failure.code != RPC_OK;
    model->largest_batch = largest_batch ? largest_batch : model->config.max_batch_size;

    char object_name[2 * OBJECT_NAME_SIZE];
    snprintf(object_name, sizeof object_name, "model:%s/%zu", entry->name, entry->version);
    if (!model->config_text.is_broken && model->failure.code != RPC_RESOURCE_EXHAUSTED &&
        loadable_init(&model->loadable, &ops, lock, text_of(object_name)))
        return model;
    model_free(&model->loadable);
    return NULL;
}

bool model_is_same(const struct model *model, const struct model *old) {
    return !model->has_failed && !old->has_failed && model->largest_batch == old->largest_batch &&
           model_file_is_same(&model->file, &old->file) &&
           text_equals(string_text(&model->config_text), string_text(&old->config_text));
}

void model_report(const struct model *model, struct object_report *out) {
    loadable_report(&model->loadable, out);
    if (model->has_failed)
        out->status = status_copy(&model->failure);
}

size_t model_batch_limit(const struct model *model) {
    return !model->largest_batch || !model->has_signature ||
                   signature_takes_batches(&model->signature)
               ? model->largest_batch
               : 0;
}
