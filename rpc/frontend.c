#include "rpc/frontend.h"

#include "rpc/grpc/metadata.h"
#include "rpc/json/error.h"
#include "rpc/json/headers.h"

void frontend_open(struct service *service, const struct origin *origin, struct caller *caller,
                   struct request *request, struct headers head, bool is_bodyless,
                   struct status refusal, struct call **call) {
    struct loop *loop = origin->socket->loop;
    origin_stamp(origin, &head);
    struct status fault = request_init(request, head, loop, is_bodyless);
    request->origin = origin;
    if (fault.code == RPC_OK)
        fault = origin_check_host(origin, request->host);
    request->witness = service->witness;
    if (refusal.code == RPC_OK)
        refusal = status_take(&fault);
    status_fini(&fault);
    if (request->headers.is_broken) { /* What seems wrong with it may be only what was lost. */
        status_fini(&refusal);
        refusal = status_cannot_hold();
    }
    *call = refusal.code == RPC_OK ? service->open(service, request, caller)
                                   : call_new_ended(loop, caller, refusal);
    if (*call)
        call_start(*call);
    else
        frontend_close(request, &(struct status){.code = RPC_RESOURCE_EXHAUSTED});
}

void frontend_close(const struct request *request, const struct status *status) {
    struct notes *notes = request->notes;
    if (!notes->http_status && status->is_relayed)
        notes_see_head(notes, &status->trailers);
    else if (!notes->http_status && !request->is_grpc)
        notes->http_status =
            status->http_status ? status->http_status : (uint16_t)rpc_code_to_http(status->code);
    if (request->witness)
        request->witness->on_done(request->witness, request, status);
}

struct status frontend_head_too_large(size_t header_size) {
    struct status status =
        status_new(RPC_RESOURCE_EXHAUSTED,
                   "the request's headers exceed %zu bytes (limits.header_size)", header_size);
    status.http_status = 431;
    return status;
}

static void end_grpc(struct ending *ending, const struct status *status, bool has_head) {
    if (!has_head)
        headers_add_all(&ending->block, &grpc_plain_head);
    grpc_add_status(&ending->block, status);
    headers_add_all(&ending->block, &status->trailers);
}

static void end_http(struct ending *ending, const struct request *request,
                     const struct status *status) {
    json_add_error(&ending->body, status, NULL);
    string_add(&ending->body, TEXT("\n"));
    json_add_head(&ending->block, status, TEXT("application/json"));
    headers_add_number(&ending->block, TEXT("content-length"), ending->body.length);
    json_add_metadata(&ending->block, &status->trailers);
    if (text_equals(request->method, TEXT("HEAD")))
        ending->body.length = 0;
}

struct ending ending_new(const struct request *request, struct status *status, bool has_head) {
    struct ending ending = {0};
    if (status->is_relayed)
        ending.block = headers_take(&status->trailers);
    else if (request->is_grpc)
        end_grpc(&ending, status, has_head);
    else if (!has_head)
        end_http(&ending, request, status);
    else
        ending.is_abort = status->code != RPC_OK;
    ending.is_abort |= ending.block.is_broken || ending.body.is_broken;
    return ending;
}

void ending_fini(struct ending *ending) {
    headers_fini(&ending->block);
    string_fini(&ending->body);
}
