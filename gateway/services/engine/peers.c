#include "gateway/services/engine/peers.h"

#include "gateway/services/methods.h"

#include <inttypes.h>
#include <stdlib.h>

#define COPIER_HEADER "fangate-copier" /* Its value is ENGINE_IDENTITY/COPY_NUMBER. */

static _Atomic uint64_t copies_made;

struct peer {
    struct source source;
    struct target target;
    struct request request;
};

static struct call *open_get(struct source *source, struct caller *caller) {
    struct peer *self = CONTAINER_OF(source, struct peer, source);
    return forward_new(&self->target, &self->request, caller);
}

static void peer_free(struct source *source) {
    struct peer *self = CONTAINER_OF(source, struct peer, source);
    subchannel_release(self->target.subchannel);
    request_fini(&self->request);
    free(self);
}

static struct status derive_request(struct request *request, const struct request *parent,
                                    const struct engine *engine, uint64_t number) {
    char copier[2 * NUMBER_TEXT_SIZE + 2];
    snprintf(copier, sizeof copier, "%" PRIu64 "/%" PRIu64, engine_identity(engine), number);
    struct status status = request_derive(request, parent, TEXT(OBJECTS_PREFIX "Get"), NULL);
    if (status.code == RPC_OK &&
        !(request_set_header(request, TEXT("grpc-accept-encoding"), TEXT("identity")) &&
          request_set_header(request, TEXT(COPIER_HEADER), text_of(copier))))
        return status_no_memory();
    return status;
}

struct status peer_source_new(struct router *router, const struct request *parent, struct text name,
                              struct source **out) {
    const struct engine_config *config = &router->snapshot->config->engine;
    if (!config->peers_name)
        return status_new(RPC_FAILED_PRECONDITION,
                          "there is nowhere to copy from; name an upstream in engine.peers");
    struct channel *channel = router->channels[config->peers];
    struct subchannel *subchannel = subchannel_list_find(channel->subchannel_list, name);
    if (!subchannel)
        return status_new(RPC_INVALID_ARGUMENT,
                          "the source \"%.*s\" is not an endpoint of upstream %s (engine.peers)",
                          TEXT_ARGS(text_clip(name, 100)), config->peers_name);
    struct peer *self = malloc(sizeof *self);
    if (!self)
        return status_no_memory();
    *self =
        (struct peer){.source = {subchannel->endpoint->name, ++copies_made, open_get, peer_free},
                      .target = {.channel = channel, .subchannel = subchannel_retain(subchannel)}};
    struct status status =
        derive_request(&self->request, parent, router->snapshot->engine, self->source.number);
    if (status.code == RPC_OK)
        *out = &self->source;
    else
        peer_free(&self->source);
    return status;
}

uint64_t peer_own_copy(const struct request *request, const struct engine *engine) {
    struct text copier = headers_find(&request->headers, TEXT(COPIER_HEADER));
    uint64_t identity, number;
    bool is_own =
        copier.length && text_to_number(text_split(&copier, '/'), UINT64_MAX, &identity) &&
        identity == engine_identity(engine) && text_to_number(copier, UINT64_MAX, &number);
    return is_own ? number : 0;
}
