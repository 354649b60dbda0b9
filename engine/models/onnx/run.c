/* Runs a session, and converts its tensors to and from the protocol's raw form. */
#include "engine/models/onnx/allocator.h"
#include "engine/models/onnx/division.h"

struct model_run {
    OrtRunOptions *options;
    struct run_limits limits;

    /* Each array has the inputs and then the outputs. They share one block, which `values` owns. */
    size_t count;
    OrtValue **values;
    const char **names;
    struct string *raw_strings; /* The values of each BYTES output. */
};

struct model_run *onnx_run_new(struct run_limits limits) {
    struct model_run *run = calloc(1, sizeof *run);
    if (run)
        onnx_release_error(ort->CreateRunOptions(&run->options));
    if (!run || !run->options) {
        free(run);
        return NULL;
    }
    run->limits = limits;
    onnx_allocator_begin_run(limits);
    return run;
}

void onnx_run_free(struct model_run *run) {
    for (size_t i = 0; i < run->count; i++) {
        ort->ReleaseValue(run->values[i]);
        string_fini(&run->raw_strings[i]);
    }
    onnx_allocator_end_run();
    ort->ReleaseRunOptions(run->options);
    free(run->values);
    free(run);
}

void onnx_interrupt(struct model_run *run) {
    onnx_release_error(ort->RunOptionsSetTerminate(run->options));
}

static void on_division_trap(void *run) {
    onnx_interrupt(run); /* It only sets a flag, so a signal handler may call it. */
}

/* Numbers are borrowed. Strings are copied. */
static OrtStatus *make_input(const struct infer_tensor *tensor, OrtValue **value) {
    ONNXTensorElementDataType type = onnx_from_datatype(tensor->datatype);
    if (tensor->datatype->kind != VALUE_BYTES)
        return ONNX_MAKE(*value,
                         ort->CreateTensorWithDataAsOrtValue(
                             onnx_cpu_memory, (char *)tensor->values.data, tensor->values.length,
                             tensor->shape, tensor->rank, type, value));
    OrtStatus *error =
        ONNX_MAKE(*value, ort->CreateTensorAsOrtValue(onnx_allocator(), tensor->shape, tensor->rank,
                                                      type, value));
    struct text rest = tensor->values, element;
    for (size_t i = 0; !error && infer_next_element(&rest, &element); i++) {
        char *to = NULL;
        error =
            ONNX_MAKE(to, ort->GetResizedStringTensorElementBuffer(*value, i, element.length, &to));
        if (to)
            memcpy(to, element.data, element.length);
    }
    return error;
}

static OrtStatus *read_strings(const OrtValue *value, size_t count, struct string *raw) {
    OrtStatus *error = NULL;
    for (size_t i = 0, length = 0; i < count && !error; i++) {
        error = ort->GetStringTensorElementLength(value, i, &length);
        char *to = error ? NULL : string_extend(raw, INFER_LENGTH_SIZE + length);
        if (to)
            error = ort->GetStringTensorElement(value, length, i,
                                                mempcpy(to, &length, INFER_LENGTH_SIZE));
    }
    return error || !raw->is_broken ? error : onnx_no_memory;
}

static OrtStatus *read_output(OrtValue *value, struct string *raw, struct infer_tensor *out) {
    int has_value = 0;
    OrtStatus *error = value ? ort->HasValue(value, &has_value) : onnx_no_memory;
    OrtTensorTypeAndShapeInfo *info = NULL;
    if (error || !has_value || (error = ONNX_MAKE(info, ort->GetTensorTypeAndShape(value, &info))))
        return error;
    error = onnx_read_type(info, out);
    ort->ReleaseTensorTypeAndShapeInfo(info);
    if (error)
        return error;
    if (!out->datatype) {
        error = ort->CreateStatus(ORT_FAIL, "an output has too many dimensions");
        return error ? error : onnx_no_memory;
    }
    size_t count = infer_tensor_count(out, 0);
    if (count == SIZE_MAX) /* Only an empty tensor can have such a shape. */
        count = 0;
    if (out->datatype->kind == VALUE_BYTES) {
        error = read_strings(value, count, raw);
        out->values = string_text(raw);
        return error;
    }
    void *data = NULL;
    error = ort->GetTensorMutableData(value, &data);
    out->values = (struct text){data ? data : "", count * out->datatype->size};
    return error;
}

struct status onnx_run(struct model_run *run, void *session, const struct infer_tensor *inputs,
                       size_t input_count, struct infer_tensor *outputs, size_t output_count) {
    size_t count = input_count + output_count;
    if (!(run->values = calloc(count, 2 * sizeof(void *) + sizeof *run->raw_strings)))
        return status_no_memory();
    run->count = count;
    run->names = (const char **)(run->values + count);
    run->raw_strings = (struct string *)(run->names + count);
    OrtStatus *error = NULL;
    for (size_t i = 0; i < count; i++)
        run->names[i] = i < input_count ? inputs[i].name.data : outputs[i - input_count].name.data;
    for (size_t i = 0; i < input_count && !error; i++)
        error = make_input(&inputs[i], &run->values[i]);

    division_begin_guard(on_division_trap, run);
    if (!error)
        error = ort->Run(session, run->options, run->names, (const OrtValue *const *)run->values,
                         input_count, run->names + input_count, output_count,
                         run->values + input_count);
    bool has_trapped = division_end_guard();
    for (size_t i = input_count; i < count && !error; i++)
        error = read_output(run->values[i], &run->raw_strings[i], &outputs[i - input_count]);

    /* The model has loaded, so a failure is most likely due to the values or shapes of its inputs.
     */
    if (!has_trapped && !onnx_allocator_has_refused())
        return onnx_status(error, RPC_INVALID_ARGUMENT);
    onnx_release_error(error);
    if (has_trapped)
        return status_new(RPC_INVALID_ARGUMENT,
                          "the model divided an integer by zero, or the quotient overflowed");
    return status_new(RPC_RESOURCE_EXHAUSTED,
                      "the model's tensors for this call need more than is free of the %zu bytes "
                      "that runs share (devices.cpu:N.memory)",
                      run->limits.total);
}
