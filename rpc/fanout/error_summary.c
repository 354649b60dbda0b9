#include "rpc/fanout/error_summary.h"

#include "rpc/grpc/details.h"

enum {
    QUOTED_CAUSES = 6,
    /* The total size of the quoted messages. Percent-encoding may triple it. */
    QUOTATION_SIZE = 1000,
};

struct summary {
    struct {
        const struct status *status;
        size_t count;
    } causes[QUOTED_CAUSES];
    size_t cause_count;
    size_t others[RPC_CODE_COUNT];
};

static bool is_backend_answer(const struct status *status) {
    return status->code != RPC_CANCELLED && status->code != RPC_UNAVAILABLE &&
           status->code != RPC_DEADLINE_EXCEEDED;
}

/* Returns the first backend answer if all such answers have the same code, and otherwise NULL. */
static const struct status *find_agreement(const struct list *failures) {
    const struct status *agreed = NULL;
    LIST_EACH (link, failures) {
        const struct status *status = &member_of(link)->status;
        if (is_backend_answer(status) && agreed && status->code != agreed->code)
            return NULL;
        if (is_backend_answer(status) && !agreed)
            agreed = status;
    }
    return agreed;
}

static const struct status *find_root(const struct list *failures, bool has_success) {
    const struct status *agreed = has_success ? NULL : find_agreement(failures);
    if (agreed)
        return agreed;
    LIST_EACH (link, failures)
        if (member_of(link)->status.code != RPC_CANCELLED)
            return &member_of(link)->status;
    return &member_of(failures->first)->status;
}

static void summary_add(struct summary *summary, const struct status *status) {
    size_t i = 0;
    while (i < summary->cause_count &&
           (summary->causes[i].status->code != status->code ||
            !text_equals(status_message(summary->causes[i].status), status_message(status))))
        i++;
    if (i == QUOTED_CAUSES) {
        summary->others[status->code]++;
        return;
    }
    if (i == summary->cause_count)
        summary->causes[summary->cause_count++].status = status;
    summary->causes[i].count++;
}

/* A byte that is not valid UTF-8 is sent as U+FFFD, so it counts as three. */
static struct text clip_quotation(struct text whole, size_t size) {
    size_t length = 0;
    for (size_t spent = 0; length < whole.length;) {
        size_t character = text_character_length(text_after(whole, length));
        spent += character ? character : 3;
        if (spent > size)
            break;
        length += size_max(character, 1);
    }
    return (struct text){whole.data, length};
}

static void summary_write(const struct summary *summary, struct string *out) {
    for (size_t i = 0; i < summary->cause_count; i++) {
        const struct status *status = summary->causes[i].status;
        struct text whole = status_message(status);
        struct text quoted = clip_quotation(whole, QUOTATION_SIZE / summary->cause_count);
        string_printf(out, "%s %zu x %s", i ? ";" : ":", summary->causes[i].count,
                      rpc_code_name(status->code));
        if (whole.length)
            string_printf(out, " (%.*s%s)", TEXT_ARGS(quoted),
                          quoted.length < whole.length ? "..." : "");
    }
    for (enum rpc_code code = RPC_OK; code < RPC_CODE_COUNT; code++)
        if (summary->others[code])
            string_printf(out, "; %zu more x %s", summary->others[code], rpc_code_name(code));
}

struct status error_summary_of(const struct list *failures, size_t call_count, bool has_success) {
    const struct status *root = find_root(failures, has_success);
    struct summary summary = {0};
    summary_add(&summary, root);
    LIST_EACH (link, failures)
        if (&member_of(link)->status != root)
            summary_add(&summary, &member_of(link)->status);

    /* The details repeat the message, and clients reject a status in which the two differ. */
    bool has_details = headers_find(&root->trailers, GRPC_DETAILS_HEADER).data;
    bool is_verbatim = failures->length == 1 || (summary.cause_count == 1 && has_details);
    struct string message = {0};
    if (is_verbatim) {
        string_add(&message, status_message(root));
    } else {
        string_printf(&message, "%zu of %zu calls failed", failures->length, call_count);
        summary_write(&summary, &message);
    }
    struct status status = {
        .code = root->code, .message = message.data, .http_status = root->http_status};
    headers_add_all(&status.trailers, &root->trailers);
    if (!is_verbatim)
        headers_remove(&status.trailers, GRPC_DETAILS_HEADER);
    return status;
}
