/* Which paths and methods a route applies to. */
#include "gateway/config/config.h"

bool route_covers_inference_root(const struct route_config *route) {
    return route->upstream == LOCAL_UPSTREAM && strcmp(route->match, INFERENCE_HTTP_ROOT "/") == 0;
}

bool route_covers(const struct route_config *route, struct text path) {
    if (text_equals(path, TEXT(INFERENCE_HTTP_ROOT)) && route_covers_inference_root(route))
        return true;
    struct text match = text_of(route->match);
    bool is_prefix = match.length && strchr("/.", match.data[match.length - 1]);
    return is_prefix ? text_starts_with(path, match) : text_equals(path, match);
}

const struct route_config *route_variant_for(const struct route_config *route, size_t upstream) {
    for (size_t i = 0; i < route_variant_count(route); i++)
        if (route_variant(route, i)->upstream == upstream)
            return route_variant(route, i);
    return NULL;
}

int route_compare_precedence(const struct route_config *a, const struct route_config *b) {
    if (route_condition_count(a) != route_condition_count(b))
        return route_condition_count(a) > route_condition_count(b) ? -1 : 1;
    if (a->position != b->position)
        return a->position < b->position ? -1 : 1;
    if (a->host_specificity != b->host_specificity)
        return a->host_specificity > b->host_specificity ? -1 : 1;
    return (a > b) - (a < b);
}

/* If no method fits the rules, the error is about the one that they were most likely meant for.
 * That is one whose reply has the first field that they name, or else one with a field to suggest.
 */
static int relevance_of(const struct merge_rules *rules, const struct proto_method *method,
                        const struct status *mismatch) {
    struct text path = rules->each.data ? rules->each : rules->field;
    if (!path.data && rules->reducer_count)
        path = rules->reducers->path;
    if (proto_field_by_name(method->output, text_split(&path, '.')))
        return 2;
    return strstr(status_message(mismatch).data, MERGE_SUGGESTION) ? 1 : 0;
}

struct status route_check_fields(const struct route_config *route, const struct schema *schema) {
    const struct merge_rules *rules = &route->merge.rules;
    struct status mismatch = {0};
    int best = -1;
    for (size_t i = 0; i < schema->service_count && route->merge.has_rules; i++) {
        for (size_t j = 0; j < schema->services[i]->method_count; j++) {
            const struct proto_method *method = &schema->services[i]->methods[j];
            if (method->problem || !route_covers(route, method->path))
                continue;
            struct merge_plan *plan;
            struct status status = merge_plan_new(rules, method, NULL, &plan);
            merge_plan_release(plan);
            if (status.code == RPC_OK) {
                status_fini(&mismatch);
                return status;
            }
            int relevance = relevance_of(rules, method, &status);
            if (relevance > best) {
                best = relevance;
                status_fini(&mismatch);
                mismatch = status_take(&status);
            }
            status_fini(&status);
        }
    }
    return mismatch;
}
