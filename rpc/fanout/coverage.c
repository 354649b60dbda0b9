#include "rpc/fanout/coverage.h"

#include <inttypes.h>
#include <stdio.h>

#define SUCCEEDED TEXT("fangate-succeeded")
#define FAILED TEXT("fangate-failed")
#define COMPLETE TEXT("fangate-complete")

/* With a 4 KiB message, trailers stay under the 8 KiB that gRPC clients accept by default. */
enum { FAILURES_SIZE = 3 << 10 };

struct coverage coverage_read(const struct status *status) {
    bool is_ok = status->code == RPC_OK;
    struct text total = headers_find(&status->trailers, SUCCEEDED);
    struct text succeeded = text_split(&total, '/');
    struct coverage subtree = {.is_subtree = true};
    if (!text_to_number(total, UINT32_MAX, &subtree.total) ||
        !text_to_number(succeeded, subtree.total, &subtree.succeeded))
        return (struct coverage){.succeeded = is_ok, .total = 1};
    if (!is_ok) /* Whatever its endpoints answered, none of it has reached us. */
        subtree.succeeded = 0;
    subtree.is_degraded = is_ok && subtree.succeeded < subtree.total &&
                          !headers_find(&status->trailers, COMPLETE).data;
    return subtree;
}

void coverage_reject(struct status *status, struct coverage coverage, const char *label) {
    struct text failure = headers_find(&status->trailers, FAILED), code = failure;
    text_split(&code, ' ');
    struct status rejection = status_new(
        rpc_code_from_name(code, RPC_UNAVAILABLE),
        "%s answered for only %" PRIu64 " of its %" PRIu64 " endpoints%s%.*s", label,
        coverage.succeeded, coverage.total, failure.data ? ": " : "", TEXT_ARGS(failure));
    if (rejection.code == RPC_OK)
        rejection.code = RPC_UNAVAILABLE;
    rejection.trailers = headers_take(&status->trailers);
    status_fini(status);
    *status = rejection;
}

static void add_failure(struct coverage_report *report, struct text failure) {
    if (headers_size(&report->failures) + HEADER_OVERHEAD + FAILED.length + failure.length <=
        FAILURES_SIZE)
        headers_add(&report->failures, FAILED, failure);
}

void coverage_add(struct coverage_report *report, const struct member *member,
                  struct coverage coverage, const char *name) {
    if (member->state == MEMBER_DISMISSED) {
        report->sum.total++;
        return;
    }
    report->sum.total += coverage.total;
    report->sum.succeeded += coverage.succeeded;
    report->sum.is_degraded |= coverage.is_degraded;
    report->has_failure |= member->state == MEMBER_FAILED;

    bool is_explained = false;
    const struct headers *trailers = &member->status.trailers;
    for (size_t i = 0; coverage.is_subtree && i < trailers->count; i++) {
        if (text_equals(trailers->fields[i].name, FAILED)) {
            add_failure(report, trailers->fields[i].value);
            is_explained = true;
        }
    }
    if (member->state == MEMBER_FAILED && !is_explained) {
        char failure[320];
        snprintf(failure, sizeof failure, "%s %s", name, rpc_code_name(member->status.code));
        add_failure(report, text_of(failure));
    }
}

void coverage_write(struct coverage_report *report, enum policy policy, struct status *status) {
    struct headers *trailers = &status->trailers;
    headers_remove(trailers, SUCCEEDED);
    headers_remove(trailers, FAILED);
    headers_remove(trailers, COMPLETE);

    /* Digits end where their storage does, so the second number is moved up to the slash. */
    char counts[2 * NUMBER_TEXT_SIZE + 1], digits[NUMBER_TEXT_SIZE];
    struct text value = text_from_number(report->sum.succeeded, counts);
    struct text total = text_from_number(report->sum.total, digits);
    counts[NUMBER_TEXT_SIZE] = '/';
    memcpy(counts + NUMBER_TEXT_SIZE + 1, total.data, total.length);
    value.length += 1 + total.length;
    headers_add(trailers, SUCCEEDED, value);

    headers_add_all(trailers, &report->failures);
    headers_fini(&report->failures);
    /* A subtree that was complete with fewer than all leaves `all` and `partial` complete too. */
    bool needs_no_more = policy == POLICY_FIRST || policy == POLICY_QUORUM || !report->has_failure;
    if (status->code == RPC_OK && report->sum.succeeded < report->sum.total && needs_no_more &&
        !report->sum.is_degraded)
        headers_add(trailers, COMPLETE, TEXT("true"));
}
