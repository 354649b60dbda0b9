#include "gateway/filters/filter.h"
#include "rpc/call/proxy_call.h"
#include "test/support/fake_call.h"
#include "test/support/recorder.h"
#include "test/support/stepped_loop.h"
#include "test/support/unit.h"

#include <stdlib.h>

/* What the filters have done, in order, one letter for each step. */
static char steps[16];

static void note(char step) {
    steps[strlen(steps)] = step;
}

static bool has_host(const struct route_config *route) {
    return route->host;
}

static bool has_timeout(const struct route_config *route) {
    return route->timeout_ns;
}

/* A filter that rejects a request with an Origin, and shows its route only to a token. */

static struct status refuse_browsers(const struct filter *filter, size_t reactor,
                                     struct request *request) {
    note('r');
    return (struct status){.code = request->origin.data ? RPC_PERMISSION_DENIED : RPC_OK};
}

static bool needs_token(const struct filter *filter, const struct credentials *credentials) {
    return credentials->has_token;
}

static const struct filter_ops guard = {
    .is_used_by = has_host, .on_request = refuse_browsers, .allows = needs_token};

/* A filter that counts requests for each reactor, and wraps the call to see how it ends. */

static bool counter_init(struct filter *filter, const struct filter_context *context) {
    const struct config *config = context->config;
    note('i');
    filter->state = config->workers ? calloc(config->workers, sizeof(size_t)) : NULL;
    return filter->state;
}

static void counter_fini(struct filter *filter) {
    note('f');
    free(filter->state);
}

static struct status count_request(const struct filter *filter, size_t reactor,
                                   struct request *request) {
    note('c');
    ((size_t *)filter->state)[reactor]++;
    return (struct status){0};
}

static void note_done(struct caller *caller, struct status *status) {
    note('d');
    proxy_call_on_done(caller, status);
}

static void wrapper_free(struct call *call) {
    free(call);
}

static struct call *wrap(const struct filter *filter, struct filter_next next,
                         struct request *request, struct caller *caller) {
    static const struct call_ops ops = {
        .start = proxy_call_start, .stop = proxy_call_stop, .free = wrapper_free};
    static const struct caller_ops caller_ops = {.on_done = note_done};
    struct proxy_call *proxy = calloc(1, sizeof *proxy);
    CHECK(proxy);
    note('w');
    call_init(&proxy->call, &ops, next.loop, caller);
    proxy->caller.ops = &caller_ops;
    proxy->inner = filters_open(next, request, &proxy->caller);
    return &proxy->call;
}

static const struct filter_ops counter = {.is_used_by = has_timeout,
                                          .init = counter_init,
                                          .fini = counter_fini,
                                          .on_request = count_request,
                                          .open = wrap};

static const struct filter_ops *const table[] = {&counter, &guard, &counter, NULL};
static const struct config config = {.workers = 2};
static const struct route_config full_route = {.host = "api", .timeout_ns = SECOND};

static struct filter *chain_for(const struct route_config *route) {
    struct filter *filters;
    assert_true(filters_new(table, &(struct filter_context){.config = &config}, route, &filters));
    memset(steps, 0, sizeof steps);
    return filters;
}

static struct call *open_backend(void *backend, struct request *request, struct caller *caller) {
    note('b');
    return fake_open(backend, ((struct fake *)backend)->context, caller);
}

static void run_call(struct loop *loop, const struct filter *filters) {
    struct fake backend = {.context = loop};
    struct request request = {0};
    struct recorder client;
    recorder_init(&client);
    assert_int_equal(filters_on_request(filters, 1, &request).code, RPC_OK);
    struct filter_next next = {filters, loop, 1, open_backend, &backend};
    call_start(filters_open(next, &request, &client.caller));
    assert_int_equal(backend.starts, 1);
    fake_fail(&backend, RPC_ABORTED, "no");
    loop_turn(loop, false);
    assert_completed(&client, RPC_ABORTED);
    recorder_fini(&client);
}

static void a_route_that_uses_no_filter_has_no_chain(void **state) {
    assert_null(chain_for(&(struct route_config){0}));
    run_call(*state, NULL);
    assert_string_equal(steps, "b");
    assert_true(filters_allow(NULL, &(struct credentials){0}));
}

static void every_filter_sees_the_request_before_any_wraps_the_call(void **state) {
    struct filter *filters = chain_for(&full_route);
    run_call(*state, filters);
    assert_int_equal(((size_t *)filters->state)[1], 1);
    filters_free(filters);
    assert_string_equal(steps, "crcwwbddff");
}

static void a_rejection_stops_the_chain(void **state) {
    struct filter *filters = chain_for(&full_route);
    struct request request = {.origin = TEXT("null")};
    assert_int_equal(filters_on_request(filters, 0, &request).code, RPC_PERMISSION_DENIED);
    assert_string_equal(steps, "cr");
    filters_free(filters);
}

static void any_filter_can_hide_its_route(void **state) {
    struct filter *filters = chain_for(&full_route);
    assert_false(filters_allow(filters, &(struct credentials){0}));
    assert_true(filters_allow(filters, &(struct credentials){.has_token = true}));
    filters_free(filters);
}

static void a_filter_that_fails_to_start_is_not_finished(void **state) {
    struct filter *filters;
    memset(steps, 0, sizeof steps);
    static const struct config no_workers;
    assert_false(
        filters_new(table, &(struct filter_context){.config = &no_workers}, &full_route, &filters));
    filters_free(filters);
    assert_string_equal(steps, "i");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        loop_test(a_route_that_uses_no_filter_has_no_chain),
        loop_test(every_filter_sees_the_request_before_any_wraps_the_call),
        cmocka_unit_test(a_rejection_stops_the_chain),
        cmocka_unit_test(any_filter_can_hide_its_route),
        cmocka_unit_test(a_filter_that_fails_to_start_is_not_finished),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
