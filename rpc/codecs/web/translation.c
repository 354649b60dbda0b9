#include "rpc/codecs/web/translation.h"

#include "rpc/codecs/web/reply_converter.h"
#include "rpc/codecs/web/request_converter.h"

const struct proto_method *find_method_by_path(const struct proto_pool *pool,
                                               const struct request *request) {
    return proto_pool_method(pool, request->path);
}

struct text media_type_of(const struct request *request) {
    struct text value = headers_find(&request->headers, TEXT("content-type"));
    return text_trim(text_split(&value, ';'));
}

struct text encoding_named(struct text name) {
    if (!name.length || text_equals_ignoring_case(name, TEXT("identity")))
        return (struct text){0};
    if (text_equals_ignoring_case(name, TEXT("gzip")))
        return TEXT("gzip");
    return text_equals_ignoring_case(name, TEXT("deflate")) ? TEXT("deflate") : name;
}

struct status encoding_check(const char *what, struct text name) {
    name = encoding_named(name);
    if (!name.data || text_equals(name, TEXT("gzip")) || text_equals(name, TEXT("deflate")))
        return (struct status){0};
    return status_new(RPC_UNIMPLEMENTED,
                      "the gateway cannot read %s \"%.*s\"; use gzip, deflate or identity", what,
                      TEXT_ARGS(text_clip(name, 100)));
}

/* Compressed replies pass through, so the backend is offered only what the caller can read. */
static struct text offer_of(struct text list) {
    if (!list.length)
        return TEXT("identity");
    if (text_has_token(list, TEXT("gzip")))
        return TEXT("identity,gzip");
    return text_has_token(list, TEXT("deflate")) ? TEXT("identity,deflate") : TEXT("identity");
}

static bool is_connect_header(const struct header *field, const void *unused) {
    return text_starts_with(field->name, TEXT("connect-"));
}

static struct status derive_request(struct translation *self, const struct request *request,
                                    struct text accepted, struct text encoding) {
    struct header fields[] = {{TEXT("grpc-accept-encoding"), accepted},
                              {TEXT("grpc-encoding"), encoding}};
    struct headers extra = {.fields = fields, .count = encoding.data ? 2 : 1};
    struct status status = request_derive(&self->request, request, request->path, &extra);
    headers_remove_if(&self->request.headers, is_connect_header, NULL);
    return status;
}

bool translation_charge(struct translation *self, size_t size) {
    bool has_room = budget_take(self->request.account, size);
    self->charge += has_room ? size : 0;
    return has_room;
}

void translation_open(struct translation *self, size_t size, const struct codec_settings *settings,
                      const struct request *request, const struct message_format *format) {
    struct call *call = &self->proxy.call;
    struct caller *caller = &self->proxy.caller;
    bool converts = format->is_json || (format->must_inflate && format->encoding.data);
    /* A caller that lists nothing can read the compression that it used itself. */
    if (!format->is_json)
        self->accepted = format->accepted.data ? format->accepted : format->encoding;
    self->message_size = settings->message_size;
    struct status status = derive_request(self, request, offer_of(self->accepted),
                                          converts ? (struct text){0} : format->encoding);
    if (status.code != RPC_OK) {
        call_end(call, status);
        return;
    }
    if (translation_charge(self, size))
        self->proxy.inner =
            converts ? request_converter_new(settings, call->loop, &self->request, format, caller)
                     : settings->open(settings->argument, &self->request, caller);
    if (!self->proxy.inner)
        call_fail_no_memory(call);
}

void translation_fini(struct translation *self) {
    budget_give(self->request.account, self->charge);
    request_fini(&self->request);
}

struct text translation_reply_encoding(struct translation *self, const struct headers *head) {
    struct text encoding = encoding_named(headers_find(head, TEXT("grpc-encoding")));
    if (!encoding.data || text_has_token(self->accepted, encoding))
        return encoding;
    self->proxy.inner =
        reply_converter_insert(self->proxy.inner, &self->request, head, self->message_size);
    return (struct text){0};
}

/* A relayed status is not written again. Its code and message are for logs and metrics. */
void translation_end(struct translation *self, struct status *status) {
    headers_fini(&status->trailers);
    status->is_relayed = true;
    call_end_taking(&self->proxy.call, status);
}
