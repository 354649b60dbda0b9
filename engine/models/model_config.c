#include "engine/models/model_config.h"

#include "rpc/protobuf/text_format.h"

/* The state of one parse. Each read_ function returns false after setting `status`. */
struct reading {
    struct model_config *config;
    struct text model_name;
    struct tensor_spec spec; /* The input or output that is being read. */
    struct status status;
};

/* A row of a message's table, which ends with a row that has no name. */
struct setting {
    const char *name;
    bool (*read)(struct reading *reading, const struct text_field *field); /* NULL to ignore it. */
    bool is_repeated;
};

static bool fail(struct reading *reading, const struct text_field *field, const char *why) {
    struct text value = text_clip(field->value, 100);
    reading->status = status_new(RPC_FAILED_PRECONDITION, "line %u: %.*s%s%.*s %s", field->line,
                                 TEXT_ARGS(text_clip(field->name, 100)), value.length ? ": " : "",
                                 TEXT_ARGS(value), why);
    return false;
}

static bool read_settings(struct reading *reading, const struct text_field *first,
                          const struct setting *table) {
    uint64_t seen = 0;
    for (const struct text_field *field = first; field; field = field->next) {
        size_t row = 0;
        while (table[row].name && !text_equals(field->name, text_of(table[row].name)))
            row++;
        if (!table[row].name)
            return fail(reading, field, "is not a setting that the gateway knows here");
        if (!table[row].read)
            continue;
        if (seen >> row & 1 && !table[row].is_repeated)
            return fail(reading, field, "is given twice");
        seen |= UINT64_C(1) << row;
        if (!table[row].read(reading, field))
            return false;
    }
    return true;
}

static bool read_message(struct reading *reading, const struct text_field *field,
                         const struct setting *table) {
    return field->kind == TEXT_FIELD_MESSAGE ? read_settings(reading, field->children, table)
                                             : fail(reading, field, "needs fields in braces");
}

static bool check_string(struct reading *reading, const struct text_field *field) {
    return field->kind == TEXT_FIELD_STRING || fail(reading, field, "needs a string in quotes");
}

static bool read_count(struct reading *reading, const struct text_field *field, size_t *out) {
    uint64_t count = 0;
    bool is_count =
        field->kind == TEXT_FIELD_WORD && text_to_number(field->value, INT64_MAX, &count);
    *out = count;
    return is_count || fail(reading, field, "needs a whole number");
}

/* Settings that the gateway lacks. */

static bool refuse(struct reading *reading, const struct text_field *field) {
    return fail(reading, field, "is not supported, and ignoring it would change the results");
}

static bool refuse_unless_false(struct reading *reading, const struct text_field *field) {
    return text_has_token(TEXT("false,f,0"), field->value) || refuse(reading, field);
}

static bool read_transaction_policy(struct reading *reading, const struct text_field *field) {
    static const struct setting table[] = {{"decoupled", .read = refuse_unless_false}, {0}};
    return read_message(reading, field, table);
}

/* Inputs and outputs. */

static bool read_tensor_name(struct reading *reading, const struct text_field *field) {
    reading->spec.tensor.name = field->value;
    return check_string(reading, field);
}

static bool read_data_type(struct reading *reading, const struct text_field *field) {
    struct text name =
        text_equals(field->value, TEXT("TYPE_STRING")) ? TEXT("TYPE_BYTES") : field->value;
    for (const struct datatype *type = datatypes + 1; type < datatypes + LENGTH(datatypes); type++)
        if (text_starts_with(name, TEXT("TYPE_")) &&
            text_equals(text_after(name, strlen("TYPE_")), text_of(type->name)))
            reading->spec.tensor.datatype = type;
    return reading->spec.tensor.datatype || fail(reading, field, "is not a type such as TYPE_FP32");
}

static bool read_dimension(struct reading *reading, const struct text_field *field) {
    struct infer_tensor *tensor = &reading->spec.tensor;
    size_t size = SIZE_MAX;
    if (tensor->rank == INFER_MAX_RANK - 1) /* The batch may need one. */
        return fail(reading, field, "is one dimension too many");
    if (!text_equals(field->value, TEXT("-1")) && !read_count(reading, field, &size))
        return false;
    tensor->shape[tensor->rank++] = (int64_t)size;
    return true;
}

static bool read_format(struct reading *reading, const struct text_field *field) {
    static const char *const formats[] = {[ModelInput_Format_FORMAT_NONE] = "FORMAT_NONE",
                                          [ModelInput_Format_FORMAT_NHWC] = "FORMAT_NHWC",
                                          [ModelInput_Format_FORMAT_NCHW] = "FORMAT_NCHW",
                                          NULL};
    for (unsigned *format = &reading->spec.format; formats[*format]; ++*format)
        if (text_equals(field->value, text_of(formats[*format])))
            return true;
    return fail(reading, field, "is not FORMAT_NONE, FORMAT_NHWC or FORMAT_NCHW");
}

static bool read_tensor(struct reading *reading, const struct text_field *field) {
    static const struct setting table[] = {
        {"name", .read = read_tensor_name},
        {"data_type", .read = read_data_type},
        {"dims", read_dimension, .is_repeated = true},
        {"format", .read = read_format},
        {"reshape", .read = refuse},
        {"is_shape_tensor", .read = refuse_unless_false},
        {"allow_ragged_batch", .read = refuse_unless_false},
        {.name = "optional"},       /* The model itself says which inputs it can do without. */
        {.name = "label_filename"}, /* Only for classification, which a request cannot ask for. */
        {0}};
    struct signature *declared = &reading->config->declared;
    reading->spec = (struct tensor_spec){0};
    if (!read_message(reading, field, table))
        return false;
    if (!reading->spec.tensor.name.length || !reading->spec.tensor.datatype)
        return fail(reading, field, "needs a name and a data_type");
    reading->status = spec_list_add(text_equals(field->name, TEXT("input")) ? &declared->inputs
                                                                            : &declared->outputs,
                                    &reading->spec);
    return reading->status.code == RPC_OK;
}

static void add_batch_dimension(struct spec_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        struct infer_tensor *tensor = &list->at[i].tensor;
        memmove(tensor->shape + 1, tensor->shape, tensor->rank++ * sizeof *tensor->shape);
        tensor->shape[0] = -1;
    }
}

/* Versions. */

static bool read_latest_count(struct reading *reading, const struct text_field *field) {
    return read_count(reading, field, &reading->config->latest_count) &&
           (reading->config->latest_count || fail(reading, field, "would serve no version"));
}

static bool read_latest(struct reading *reading, const struct text_field *field) {
    static const struct setting table[] = {{"num_versions", .read = read_latest_count}, {0}};
    reading->config->latest_count = 1;
    return read_message(reading, field, table);
}

static bool read_version(struct reading *reading, const struct text_field *field) {
    struct model_config *config = reading->config;
    return config->specific_count < LENGTH(config->specific)
               ? read_count(reading, field, &config->specific[config->specific_count++])
               : fail(reading, field, "is one version too many");
}

static bool read_specific(struct reading *reading, const struct text_field *field) {
    static const struct setting table[] = {{"versions", read_version, .is_repeated = true}, {0}};
    return read_message(reading, field, table) &&
           (reading->config->specific_count || fail(reading, field, "would serve no version"));
}

static bool read_version_policy(struct reading *reading, const struct text_field *field) {
    static const struct setting table[] = {
        {"latest", .read = read_latest}, {"specific", .read = read_specific}, {.name = "all"}, {0}};
    if (field->children && field->children->next)
        return fail(reading, field, "takes one of latest, specific and all");
    return read_message(reading, field, table);
}

bool model_config_serves(const struct model_config *config, size_t version, size_t higher_count) {
    for (size_t i = 0; i < config->specific_count; i++)
        if (config->specific[i] == version)
            return true;
    return !config->specific_count &&
           (!config->latest_count || higher_count < config->latest_count);
}

/* The top level. */

static bool read_name(struct reading *reading, const struct text_field *field) {
    return check_string(reading, field) &&
           (!field->value.length || text_equals(field->value, reading->model_name) ||
            fail(reading, field, "differs from the name of the model's folder"));
}

static bool read_platform(struct reading *reading, const struct text_field *field) {
    return check_string(reading, field) &&
           (!field->value.length ||
            text_has_token(TEXT("onnxruntime,onnxruntime_onnx"), field->value) ||
            fail(reading, field, "is not supported; the gateway runs only ONNX models"));
}

static bool read_max_batch_size(struct reading *reading, const struct text_field *field) {
    return read_count(reading, field, &reading->config->max_batch_size) &&
           (reading->config->max_batch_size <= INT32_MAX || fail(reading, field, "is too large"));
}

static bool read_file_name(struct reading *reading, const struct text_field *field) {
    struct text name = field->value;
    if (!check_string(reading, field))
        return false;
    if (name.length >= MODEL_FILE_NAME_SIZE || strcspn(name.data, "/") != name.length)
        return fail(reading, field, "must be the name of a file in the version's folder");
    memcpy(reading->config->file_name, name.data, name.length);
    return true;
}

static const struct setting model_settings[] = {
    {"name", .read = read_name},
    {"platform", .read = read_platform},
    {"backend", .read = read_platform},
    {"max_batch_size", .read = read_max_batch_size},
    {"input", read_tensor, .is_repeated = true},
    {"output", read_tensor, .is_repeated = true},
    {"version_policy", .read = read_version_policy},
    {"default_model_filename", .read = read_file_name},
    {"model_transaction_policy", .read = read_transaction_policy},
    {"sequence_batching", .read = refuse},
    {"ensemble_scheduling", .read = refuse},
    {"batch_input", .read = refuse},
    {"batch_output", .read = refuse},
    {"model_operations", .read = refuse},
    {"model_repository_agents", .read = refuse},
    /* These affect only speed, placement or monitoring. */
    {.name = "dynamic_batching"},
    {.name = "instance_group"},
    {.name = "optimization"},
    {.name = "parameters"},
    {.name = "model_warmup"},
    {.name = "response_cache"},
    {.name = "cc_model_filenames"},
    {.name = "runtime"},
    {.name = "metric_tags"},
    {.name = "model_metrics"},
    {0}};

struct status model_config_parse(struct text source, struct text name, struct model_config *out) {
    *out = (struct model_config){0};
    struct arena arena = {0};
    struct text_field *first;
    struct reading reading = {out, name, .status = text_format_parse(source, &arena, &first)};
    if (reading.status.code == RPC_OK && read_settings(&reading, first, model_settings) &&
        out->max_batch_size) {
        add_batch_dimension(&out->declared.inputs);
        add_batch_dimension(&out->declared.outputs);
    }
    arena_fini(&arena);
    return reading.status;
}

void model_config_fini(struct model_config *config) {
    signature_fini(&config->declared);
}
