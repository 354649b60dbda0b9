/* Reads the files in which a model keeps weights outside its .onnx file. ONNX Runtime would map
 * them for the life of the session. Rewriting one would then change the results, and truncating it
 * would end the process. Any thread may call these functions, and they block. */
#pragma once

#include "rpc/call/status.h"

/* Three arrays, as the runtime takes them. A zeroed struct is empty. */
struct external_data {
    size_t count;
    char **names, **contents;
    size_t *sizes;
};

/* Reads the files of the main graph's weights. `model` is the contents of a .onnx file in `folder`.
 * Call external_data_fini in either case. */
MUST_USE struct status external_data_read(struct external_data *data, struct text model,
                                          const char *folder);
void external_data_fini(struct external_data *data);
