#include "engine/models/signature.h"

#include <stdlib.h>

enum { MAX_LISTED = 20 }; /* Names in an error message. */

static void spec_list_fini(struct spec_list *list) {
    for (size_t i = 0; i < list->count; i++)
        free((char *)list->at[i].tensor.name.data);
    free(list->at);
    *list = (struct spec_list){0};
}

void signature_fini(struct signature *signature) {
    spec_list_fini(&signature->inputs);
    spec_list_fini(&signature->outputs);
}

struct status spec_list_add(struct spec_list *list, const struct tensor_spec *spec) {
    if (list->count == INFER_MAX_TENSORS)
        return status_new(RPC_FAILED_PRECONDITION, "it has more than %d inputs or outputs",
                          INFER_MAX_TENSORS);
    struct tensor_spec *grown = reallocarray(list->at, list->count + 1, sizeof *grown);
    char *name = grown ? strndup(spec->tensor.name.data, spec->tensor.name.length) : NULL;
    list->at = grown ? grown : list->at;
    if (!name)
        return status_no_memory();
    grown[list->count] = *spec;
    grown[list->count++].tensor.name = text_of(name);
    return (struct status){0};
}

/* `noun` is "input" or "output". The search starts at `hint`, since callers tend to keep the order.
 */
static struct status find(const struct spec_list *list, const char *noun, struct text name,
                          size_t hint, size_t *index) {
    for (size_t i = 0; i < list->count; i++)
        if (text_equals(list->at[ *index = (hint + i) % list->count].tensor.name, name))
            return (struct status){0};
    struct string names = {0};
    for (size_t i = 0; i < size_min(list->count, MAX_LISTED); i++)
        string_printf(&names, "%s\"%.100s\"", i ? ", " : "", list->at[i].tensor.name.data);
    struct status status =
        status_new(RPC_INVALID_ARGUMENT, "the model has no %s \"%.*s\"; it has %s%s", noun,
                   TEXT_ARGS(text_clip(name, 100)), list->count ? string_text(&names).data : "none",
                   list->count > MAX_LISTED ? " and more" : "");
    string_fini(&names);
    return status;
}

static struct status check_tensor(const struct infer_tensor *wanted, const char *noun,
                                  const struct infer_tensor *given) {
    bool fits =
        wanted->datatype == given->datatype && (!wanted->rank || wanted->rank == given->rank);
    for (size_t i = 0; fits && i < wanted->rank; i++)
        fits = wanted->shape[i] < 0 || given->shape[i] < 0 || wanted->shape[i] == given->shape[i];
    if (fits)
        return (struct status){0};
    return status_new(RPC_INVALID_ARGUMENT, "the model's %s \"%.100s\" is %s%s%s, not %s %s", noun,
                      wanted->name.data, wanted->datatype->name, wanted->rank ? " " : "",
                      wanted->rank ? infer_tensor_shape_name(wanted).text : "",
                      given->datatype->name, infer_tensor_shape_name(given).text);
}

/* Narrowing. */

static struct status narrow_spec(struct tensor_spec *spec, const char *noun,
                                 const struct tensor_spec *declared) {
    struct status status = check_tensor(&spec->tensor, noun, &declared->tensor);
    if (status.code != RPC_OK)
        return status;
    for (size_t i = 0; i < declared->tensor.rank; i++)
        if (!spec->tensor.rank || spec->tensor.shape[i] < 0)
            spec->tensor.shape[i] = declared->tensor.shape[i];
    spec->tensor.rank = declared->tensor.rank;
    spec->format = declared->format;
    return status;
}

struct status signature_narrow(struct signature *signature, const struct signature *declared) {
    struct spec_list outputs = {0};
    struct status status = {0};
    for (size_t i = 0, index; i < declared->inputs.count && status.code == RPC_OK; i++) {
        const struct tensor_spec *input = &declared->inputs.at[i];
        status = find(&signature->inputs, "input", input->tensor.name, i, &index);
        if (status.code == RPC_OK)
            status = narrow_spec(&signature->inputs.at[index], "input", input);
    }
    for (size_t i = 0, index; i < declared->outputs.count && status.code == RPC_OK; i++) {
        const struct tensor_spec *output = &declared->outputs.at[i];
        status = find(&signature->outputs, "output", output->tensor.name, i, &index);
        if (status.code == RPC_OK)
            status = narrow_spec(&signature->outputs.at[index], "output", output);
        if (status.code == RPC_OK)
            status = spec_list_add(&outputs, &signature->outputs.at[index]);
    }
    if (outputs.at) { /* Outputs that the configuration leaves out are not served. */
        spec_list_fini(&signature->outputs);
        signature->outputs = outputs;
    }
    return status;
}

static bool has_dynamic_rows(const struct spec_list *list) {
    for (size_t i = 0; i < list->count; i++)
        if (list->at[i].tensor.rank && list->at[i].tensor.shape[0] >= 0)
            return false;
    return true;
}

bool signature_takes_batches(const struct signature *signature) {
    return has_dynamic_rows(&signature->inputs) && has_dynamic_rows(&signature->outputs);
}

/* Requests. */

static struct status find_once(const struct spec_list *list, const char *noun, struct text name,
                               size_t hint, bool *is_seen, size_t *index) {
    struct status status = find(list, noun, name, hint, index);
    if (status.code != RPC_OK)
        return status;
    if (is_seen[*index])
        return status_new(RPC_INVALID_ARGUMENT, "the request has the %s \"%.100s\" twice", noun,
                          list->at[*index].tensor.name.data);
    is_seen[*index] = true;
    return status;
}

struct status signature_check(const struct signature *signature, const struct infer_tensor *inputs,
                              size_t input_count, const struct text *outputs, size_t output_count) {
    bool is_seen[INFER_MAX_TENSORS];
    struct status status = {0};
    memset(is_seen, 0, signature->inputs.count);
    for (size_t i = 0, index; i < input_count && status.code == RPC_OK; i++) {
        status = find_once(&signature->inputs, "input", inputs[i].name, i, is_seen, &index);
        if (status.code == RPC_OK)
            status = check_tensor(&signature->inputs.at[index].tensor, "input", &inputs[i]);
    }
    for (size_t i = 0; i < signature->inputs.count && status.code == RPC_OK; i++) {
        const struct infer_tensor *input = &signature->inputs.at[i].tensor;
        if (!is_seen[i] && !signature->inputs.at[i].is_optional)
            status = status_new(RPC_INVALID_ARGUMENT,
                                "the request lacks the input \"%.100s\", %s %s", input->name.data,
                                input->datatype->name, infer_tensor_shape_name(input).text);
    }
    memset(is_seen, 0, signature->outputs.count);
    for (size_t i = 0, index; i < output_count && status.code == RPC_OK; i++)
        status = find_once(&signature->outputs, "output", outputs[i], i, is_seen, &index);
    return status;
}
