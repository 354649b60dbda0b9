#include "rpc/protobuf/merge.h"
#include "rpc/protobuf/scalar.h"

enum { MAX_CANDIDATES = 20 };

/* The kind of field that a key of the merge rule must name. */
struct requirement {
    const char *description;
    bool (*is_met_by)(const struct proto_field *field);
};

static bool is_list(const struct proto_field *field) {
    return field->is_repeated && field->message && !field->is_map;
}

static bool is_number(const struct proto_field *field) {
    return !field->is_repeated && scalar_traits[field->type].kind != SCALAR_OTHER;
}

static const struct requirement LIST = {"a repeated message", is_list};
static const struct requirement NUMBER = {"a singular number", is_number};

static void add_candidates(struct string *message, const struct proto_message *type,
                           const struct requirement *requirement) {
    size_t count = 0;
    for (size_t i = 0; i < type->field_count; i++)
        if (requirement->is_met_by(&type->fields[i]) && count++ < MAX_CANDIDATES)
            string_printf(message, "%s%.*s", count == 1 ? "; choose from: " : ", ",
                          TEXT_ARGS(type->fields[i].name));
    if (count == 0)
        string_printf(message, "; none of its fields is %s", requirement->description);
    else if (count > MAX_CANDIDATES)
        string_printf(message, " and %zu more", count - MAX_CANDIDATES);
}

/* Returns NULL, and sets `status`, if no field of that name meets the requirement. */
static const struct proto_field *resolve(const char *key, const struct proto_message *type,
                                         struct text name, const struct requirement *requirement,
                                         struct status *status) {
    const struct proto_field *field = proto_field_by_name(type, name);
    if (field && requirement->is_met_by(field))
        return field;
    struct string message = {0};
    if (field)
        string_printf(&message, "\"%.*s\" of %.*s is not %s", TEXT_ARGS(name),
                      TEXT_ARGS(type->full_name), requirement->description);
    else
        string_printf(&message, "%.*s has no field \"%.*s\"", TEXT_ARGS(type->full_name),
                      TEXT_ARGS(name));
    add_candidates(&message, type, requirement);
    *status = status_new(RPC_INVALID_ARGUMENT, "%s: %s", key, string_text(&message).data);
    string_fini(&message);
    return NULL;
}

struct status merge_plan_init(struct merge_plan *plan, const struct proto_message *type,
                              const struct merge_rule *rule) {
    struct status status = {0};
    *plan =
        (struct merge_plan){.type = type, .top_k = rule->top_k, .is_ascending = rule->is_ascending};
    if (rule->top_k) {
        plan->field = resolve("field", type, rule->field, &LIST, &status);
        if (!plan->field)
            return status;
        plan->by = resolve("by", plan->field->message, rule->by, &NUMBER, &status);
        if (!plan->by)
            return status;
    }
    if (rule->sum_count > MERGE_MAX_SUMS)
        return status_new(RPC_INVALID_ARGUMENT, "sum: at most %d fields", MERGE_MAX_SUMS);
    for (size_t i = 0; i < rule->sum_count; i++) {
        const struct proto_field *field = resolve("sum", type, rule->sums[i], &NUMBER, &status);
        if (!field)
            return status;
        for (size_t j = 0; j < i; j++)
            if (plan->sums[j]->slot == field->slot)
                return status_new(RPC_INVALID_ARGUMENT,
                                  "sum: \"%.*s\" and \"%.*s\" are the same field, or share a oneof",
                                  TEXT_ARGS(rule->sums[j]), TEXT_ARGS(rule->sums[i]));
        plan->sums[plan->sum_count++] = field;
    }
    return status;
}
