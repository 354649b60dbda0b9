/* Lists a folder of models. It holds NAME.onnx files, or Triton's layout: NAME/VERSION/model.onnx
 * with an optional NAME/config.pbtxt. It opens no model. Any thread may call this, and it blocks.
 */
#pragma once

#include "rpc/base/arena.h"
#include "rpc/call/status.h"

enum { MAX_MODELS = 10000 }; /* Each version counts. */

/* One version of one model. */
struct model_entry {
    const char *name;
    size_t version;
    const char *path;    /* Of the .onnx file. NULL if there is a problem. */
    const char *problem; /* Why the model is unavailable, or NULL. */
    struct text config;  /* The contents of config.pbtxt, or empty text. */
};

/* A zeroed listing is empty. */
struct model_listing {
    struct model_entry *entries; /* Sorted by name, and then from the highest version down. */
    size_t count;
    struct arena arena;
};

/* Lists every model, or only the one called `name` if that is not absent. Fails only if the folder
 * itself cannot be read, is too large, or meets a shortage. Call model_listing_fini in either case.
 */
MUST_USE struct status model_listing_read(struct model_listing *listing, const char *folder,
                                          struct text name);
void model_listing_fini(struct model_listing *listing);
