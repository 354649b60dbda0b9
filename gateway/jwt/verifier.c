#include "gateway/jwt/verifier.h"

#include "rpc/call/usage.h"
#include "rpc/codecs/json/conversion_queue.h"

#include <stdlib.h>
#include <time.h>

enum {
    MAX_KEYS_TRIED = 8,
    /* A token with an unknown key waits this long for a fetch that is under way. */
    PATIENCE_MS = 1000,
    POLL_MS = 10,
    /* For the queue's order: a check takes about as long as converting this many bytes. */
    SIGNATURE_COST = 16 << 10,
};

/* Reading. */

static bool is_trusted(const struct providers *providers, struct jwt *jwt) {
    for (struct provider *one = NULL; (one = providers_next(providers, jwt->issuer, one));)
        if (provider_trusts(one, jwt))
            return true;
    return false;
}

static struct jwt *read_new(const struct verifier *verifier, struct text token, int64_t now_s) {
    struct jwt *jwt = jwt_parse(token);
    if (!jwt || !token_digest_of(token, &jwt->digest)) {
        jwt_release(jwt);
        return NULL;
    }
    if (jwt->state == JWT_INVALID)
        return jwt;
    const char *problem = providers_next(verifier->providers, jwt->issuer, NULL)
                              ? jwt_time_problem(jwt, now_s)
                              : "it is from another issuer";
    if (problem)
        jwt_reject(jwt, problem);
    return jwt;
}

struct jwt *verifier_read(const struct verifier *verifier, struct text token,
                          const struct request *request) {
    int64_t now_s = time(NULL);
    struct jwt *jwt = jwt_cache_find(verifier->cache, token);
    if (jwt && !jwt_time_problem(jwt, now_s) && is_trusted(verifier->providers, jwt))
        return jwt_retain(jwt);
    if (jwt)
        jwt_cache_remove(verifier->cache, jwt);
    jwt = read_new(verifier, token, now_s);
    if (jwt && request->usage)
        usage_add_overhead(request->usage, jwt->size);
    return jwt;
}

/* Checking a signature on the conversion pool. Its queue serves clients that hold little memory in
 * turn with those that hold much, so a flood of tokens mostly delays the client that sends it. */

struct signature_job {
    struct verification *owner;
    struct jwt *jwt; /* A reference. */
    struct {
        struct jwks *set; /* A reference. */
        const struct jwk *key;
    } candidates[MAX_KEYS_TRIED];
    size_t count;
    const struct jwk *signer; /* The result, or NULL. */
    struct offload_job offloaded;
    struct conversion_job queued;
};

static struct signature_job *job_of(struct offload_job *offloaded) {
    return CONTAINER_OF(offloaded, struct signature_job, offloaded);
}

static void job_free(struct offload_job *offloaded) {
    struct signature_job *job = job_of(offloaded);
    for (size_t i = 0; i < job->count; i++)
        jwks_release(job->candidates[i].set);
    jwt_release(job->jwt);
    free(job);
}

static void find_signer(struct offload_job *offloaded) {
    struct signature_job *job = job_of(offloaded);
    for (size_t i = 0; i < job->count && !job->signer; i++)
        if (jwt_is_signed_by(job->jwt, job->candidates[i].key))
            job->signer = job->candidates[i].key;
}

static void on_dequeued(struct conversion_job *queued) {
    offload_job_run(&CONTAINER_OF(queued, struct signature_job, queued)->offloaded);
}

static void add_candidates(struct signature_job *job, struct provider *provider) {
    struct jwks *set = provider_keys(provider);
    for (size_t i = 0; set && i < set->count && job->count < MAX_KEYS_TRIED; i++) {
        if (jwt_fits_key(job->jwt, &set->keys[i])) {
            job->candidates[job->count].set = jwks_retain(set);
            job->candidates[job->count++].key = &set->keys[i];
        }
    }
    jwks_release(set);
}

static bool submit(struct signature_job *job) {
    const struct verification *owner = job->owner;
    job->offloaded.is_running = true;
    return conversion_queue_submit(&job->queued, engine_conversions(owner->verifier.engine),
                                   SIGNATURE_COST, usage_client_bytes(owner->request->usage));
}

/* A verification. */

static struct provider *next_provider(const struct verification *self, struct provider *after) {
    return providers_next(self->verifier.providers, self->jwt->issuer, after);
}

static void finish(struct verification *self, const char *problem) {
    if (problem)
        jwt_reject(self->jwt, problem);
    self->on_done(self, (struct status){0});
}

static bool is_worth_waiting(const struct verification *self) {
    bool is_fetching = false;
    for (struct provider *one = NULL; (one = next_provider(self, one));)
        is_fetching |= provider_is_fetching(one);
    return is_fetching && loop_now(self->verifier.loop) < self->patience_end_ns;
}

/* Changes whenever a provider of the token's issuer gets new keys, since serials only grow. */
static uint64_t keys_version(const struct verification *self) {
    uint64_t sum = 0;
    for (struct provider *one = NULL; (one = next_provider(self, one));)
        sum += provider_serial(one);
    return sum;
}

static void on_poll(struct timer *timer) {
    struct verification *self = CONTAINER_OF(timer, struct verification, poll);
    if (is_worth_waiting(self))
        timer_start_in(timer, self->verifier.loop, POLL_MS * MILLISECOND);
    else if (keys_version(self) == self->tried_version)
        finish(self, self->problem);
    else
        loop_defer_step(self->verifier.loop, &self->step);
}

/* The issuer may have a new key, even under an old `kid`. Asks for its keys and tries once more,
 * or else gives up. */
static void retry_with_new_keys(struct verification *self, const char *problem) {
    if (self->patience_end_ns) {
        finish(self, problem);
        return;
    }
    int64_t now_ns = loop_now(self->verifier.loop);
    self->problem = problem;
    self->patience_end_ns = now_ns + PATIENCE_MS * MILLISECOND;
    for (struct provider *one = NULL; (one = next_provider(self, one));)
        provider_ask_for_keys(one, now_ns);
    on_poll(&self->poll);
}

static void on_checked(struct offload_job *offloaded) {
    struct signature_job *job = job_of(offloaded);
    struct verification *self = job->owner;
    struct jwt *jwt = self->jwt;
    if (job->signer) {
        jwt->state = JWT_SIGNED;
        jwt->signer = job->signer->thumbprint;
        jwt_cache_add(self->verifier.cache, jwt);
    }
    self->job = NULL;
    job_free(offloaded);
    if (jwt->state == JWT_SIGNED)
        finish(self, NULL);
    else
        retry_with_new_keys(self, "its signature is wrong");
}

static void try_keys(struct task *task) {
    struct verification *self = CONTAINER_OF(task, struct verification, step);
    struct signature_job *job = malloc(sizeof *job);
    if (!job) {
        self->on_done(self, status_no_memory());
        return;
    }
    *job = (struct signature_job){
        .owner = self,
        .jwt = jwt_retain(self->jwt),
        .offloaded = {self->verifier.loop, find_signer, on_checked, job_free, false, false, {0}},
        .queued.run = on_dequeued};
    self->tried_version = keys_version(self);
    for (struct provider *one = NULL; (one = next_provider(self, one));)
        add_candidates(job, one);
    bool has_candidates = job->count > 0;
    if (has_candidates && submit(job)) {
        self->job = job;
        return;
    }
    job_free(&job->offloaded);
    if (has_candidates)
        self->on_done(self, status_no_memory());
    else
        retry_with_new_keys(self, "its issuer has no key with its kid and alg");
}

void verification_start(struct verification *self, const struct verifier *verifier, struct jwt *jwt,
                        const struct request *request) {
    *self = (struct verification){.on_done = self->on_done,
                                  .verifier = *verifier,
                                  .jwt = jwt,
                                  .request = request,
                                  .step.run = try_keys,
                                  .poll.on_due = on_poll};
    loop_defer_step(verifier->loop, &self->step);
}

void verification_cancel(struct verification *self) {
    task_cancel(&self->step);
    timer_stop(&self->poll);
    if (self->job && conversion_queue_withdraw(&self->job->queued))
        job_free(&self->job->offloaded);
    else if (self->job)
        offload_job_cancel(&self->job->offloaded);
    self->job = NULL;
}
