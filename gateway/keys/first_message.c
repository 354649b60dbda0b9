#include "gateway/keys/first_message.h"

#include "rpc/grpc/message.h"
#include "rpc/protobuf/json/lexer.h"

enum { LARGEST_INFLATION = 1032, CONTENT_TOO_LARGE = 413 };

#define NO_TYPE "its type is not known; give the upstream reflection or `descriptors`"

static bool is_prefixed(const struct first_message *self) {
    return self->layout.framing == FRAMING_PREFIX;
}

/* The head. */

/* Returns absent text if there is no such header. Backends differ on a header that is repeated, so
 * that gives a value which nothing accepts. */
static struct text find_only_header(const struct request *request, struct text name) {
    struct text value = {0};
    for (size_t i = 0; i < request->headers.count; i++)
        if (text_equals(request->headers.fields[i].name, name))
            value = value.data ? TEXT(",") : request->headers.fields[i].value;
    return value;
}

static bool is_one_of(struct text word, const char *list) {
    return word.length && text_has_token(text_of(list), word);
}

static void read_coding(struct first_message *self, const struct request *request) {
    const char *header = self->layout.encoding_header;
    struct text name = header ? find_only_header(request, text_of(header)) : self->layout.encoding;
    if (name.length && !is_one_of(name, "identity"))
        self->coding = is_one_of(name, "gzip,x-gzip,deflate") ? CODING_ZLIB : CODING_UNKNOWN;
}

/* Some servers decode JSON in the charset that the caller names, such as UTF-7. */
static bool has_other_charset(struct text parameters) {
    while (parameters.data) {
        struct text value = text_split(&parameters, ';');
        if (is_one_of(text_trim(text_split(&value, '=')), "charset") &&
            !is_one_of(text_trim(value), "utf-8,\"utf-8\",utf8,us-ascii"))
            return true;
    }
    return false;
}

static bool names_json(struct text type) {
    struct text ending = text_after(type, type.length - size_min(type.length, strlen("+json")));
    return is_one_of(ending, "+json") || is_one_of(type, "application/json,text/json,text/plain");
}

/* One text can be valid JSON and also valid protobuf, or a form, with other values. A gRPC server
 * may read protobuf whatever the content type says, and an HTTP server JSON. */
static void read_label(struct first_message *self, const struct request *request) {
    struct text parameters = find_only_header(request, TEXT("content-type"));
    if (!parameters.length && !self->layout.unwrap)
        return;
    struct text type = text_trim(text_split(&parameters, ';'));
    if (!self->layout.is_json && is_prefixed(self))
        self->label = text_equals(type, TEXT(",")) ? LABEL_DIFFERS : LABEL_FITS;
    else if (!self->layout.is_json || is_prefixed(self) || self->layout.unwrap ||
             has_other_charset(parameters))
        self->label = LABEL_DIFFERS;
    else if (is_one_of(type, "application/x-www-form-urlencoded")) /* curl -d sends this. */
        self->label = LABEL_FORM;
    else
        self->label = names_json(type) ? LABEL_FITS : LABEL_DIFFERS;
}

static void give_up(struct first_message *self, const char *problem) {
    self->problem = problem;
    self->is_complete = self->has_begun = true;
}

void first_message_init(struct first_message *self, const struct request *request,
                        const struct first_message_settings *settings) {
    const struct proto_method *method = settings->method;
    *self = (struct first_message){.body = {.account = request->account, .is_contiguous = true},
                                   .layout = settings->layout,
                                   .method = method,
                                   .type = method ? method->input : NULL,
                                   .message_size = settings->message_size};
    if (self->layout.framing == FRAMING_UNKNOWN) {
        give_up(self, "the gateway cannot find the message in this protocol");
        return;
    }
    if (self->layout.parameters.length)
        string_add(&self->parameters, self->layout.parameters);
    self->is_first_of_many = self->layout.framing == FRAMING_BODY && self->layout.is_json &&
                             !self->layout.is_single && method && method->is_client_streaming;
    self->lacks_type = !method && (is_prefixed(self) || !self->layout.is_json);
    self->layout.is_json |= !method;
    read_coding(self, request);
    if (self->lacks_type)
        self->label = LABEL_DIFFERS;
    else if (!settings->is_converted)
        read_label(self, request);
}

void first_message_reset(struct first_message *self) {
    buffer_clear(&self->body);
    memset(self->prefix, 0, sizeof self->prefix);
    self->prefix_length = 0;
    self->is_complete = self->has_begun = false;
    self->splitter = (struct json_splitter){0};
    self->problem = NULL;
}

void first_message_fini(struct first_message *self) {
    string_fini(&self->parameters);
    buffer_clear(&self->body);
}

/* Collecting. */

static bool is_compressed(const struct first_message *self) {
    return is_prefixed(self) ? self->prefix[0] != 0 : self->coding != CODING_NONE;
}

static struct status too_large(const struct first_message *self) {
    struct status status =
        status_new(RPC_RESOURCE_EXHAUSTED,
                   "the route reads the request's first message, and that exceeds %zu bytes "
                   "(limits.message_size)",
                   self->message_size);
    status.http_status = CONTENT_TOO_LARGE;
    return status;
}

static const char *why_not_json(const struct first_message *self) {
    return self->lacks_type ? NO_TYPE : "it is not one JSON object";
}

/* Gives up early where it can, so that an upload in another format is not held. */
static void check_first_byte(struct first_message *self, char first) {
    if (is_compressed(self) && (self->coding != CODING_ZLIB || self->prefix[0] > 1))
        give_up(self, "its compression is neither gzip nor deflate");
    else if (!is_compressed(self) && self->layout.is_json && !self->layout.convert &&
             !self->layout.unwrap && first != '{' && first != UTF8_BOM[0] && !json_is_space(first))
        give_up(self, why_not_json(self));
}

/* Returns how much of `data` belongs to the message, and notes whether the message ends there. */
static size_t measure(struct first_message *self, struct slice data) {
    if (is_prefixed(self)) {
        size_t remaining = grpc_prefix_length(self->prefix) - self->body.length;
        self->is_complete = data.length >= remaining;
        return size_min(data.length, remaining);
    }
    if (!self->is_first_of_many || is_compressed(self)) {
        self->has_begun = true;
        return data.length;
    }
    struct text rest = slice_text(data), part;
    self->is_complete = json_splitter_next(&self->splitter, &rest, &part);
    self->has_begun |= part.length > 0;
    return data.length - rest.length;
}

struct status first_message_add(struct first_message *self, struct slice *data) {
    if (is_prefixed(self) && self->prefix_length < GRPC_PREFIX_SIZE) {
        struct slice part = slice_take(data, GRPC_PREFIX_SIZE - self->prefix_length);
        memcpy(self->prefix + self->prefix_length, part.data, part.length);
        self->prefix_length += part.length;
        self->has_begun |= part.length > 0;
        if (self->prefix_length < GRPC_PREFIX_SIZE)
            return (struct status){0};
        self->is_complete = grpc_prefix_length(self->prefix) == 0;
    }
    if (!self->is_complete && data->length && !self->body.length)
        check_first_byte(self, (char)data->data[0]);
    if (self->is_complete || !data->length)
        return (struct status){0};
    struct slice part = slice_take(data, measure(self, *data));
    if (size_max(self->body.length + part.length, grpc_prefix_length(self->prefix)) >
        self->message_size)
        return too_large(self);
    return buffer_add(&self->body, part) ? (struct status){0} : status_no_memory();
}

/* Reading. */

size_t first_message_cost(const struct first_message *self) {
    return (self->parameters.length + self->body.length) *
           (is_compressed(self) ? LARGEST_INFLATION : 1);
}

/* The route is not known yet, so this accepts whatever any route's `json` options would. */
static struct status read_converted(const struct first_message *self, struct text body,
                                    struct field_set *fields, struct json_progress *progress) {
    if (!self->method) {
        fields->problem = NO_TYPE;
        return (struct status){0};
    }
    struct json_options options = {.style.ignores_unknown = true,
                                   .field = self->layout.field,
                                   .max_size = self->message_size,
                                   .progress = progress,
                                   .parameters = string_text(&self->parameters)};
    struct string wire = {0};
    struct status status = self->layout.convert(self->method, body, options, &wire);
    if (status.code == RPC_INVALID_ARGUMENT) {
        fields->problem = "its URL or body is not valid";
        status_fini(&status);
    } else if (status.code == RPC_OK) {
        struct message_view message = {string_text(&wire), false, self->type};
        status = wire.is_broken ? status_no_memory() : field_set_read(fields, message, progress);
    }
    string_fini(&wire);
    return status;
}

static struct status read_plain(const struct first_message *self, struct text bytes,
                                struct field_set *fields, struct json_progress *progress) {
    if (self->layout.convert)
        return read_converted(self, bytes, fields, progress);
    fields->is_doubtful =
        bytes.length &&
        (self->label == LABEL_DIFFERS ||
         (self->label == LABEL_FORM && memchr(bytes.data, '=', bytes.length) != NULL));
    struct status status = field_set_read(
        fields, (struct message_view){bytes, self->layout.is_json, self->type}, progress);
    /* An empty message of an unknown type may still have fields, each at its zero. */
    if (self->layout.is_json && (fields->problem || (self->lacks_type && !bytes.length)))
        fields->problem = why_not_json(self);
    return status;
}

static struct status read_compressed(const struct first_message *self, struct text bytes,
                                     struct field_set *fields, struct json_progress *progress) {
    if (!bytes.length)
        return read_plain(self, bytes, fields, progress);
    struct string plain = {0};
    struct status status = grpc_inflate(bytes, self->message_size, &plain);
    if (status.code == RPC_OK) {
        status = read_plain(self, string_text(&plain), fields, progress);
    } else if (status.code != RPC_RESOURCE_EXHAUSTED) {
        fields->problem = "its compression is corrupt";
        status_fini(&status);
    } else if (plain.length > self->message_size) {
        status_fini(&status);
        status = too_large(self);
    }
    string_fini(&plain);
    return status;
}

static struct status read_wrapped(const struct first_message *self, struct text body,
                                  struct field_set *fields, struct json_progress *progress) {
    struct string message = {0};
    struct status status = {0};
    bool must_inflate = is_compressed(self);
    bool is_found =
        self->layout.unwrap(body, string_text(&self->parameters), &message, &must_inflate);
    if (message.is_broken)
        status = status_no_memory();
    else if (!is_found)
        fields->problem = "its base64 or URL does not hold exactly one message";
    else
        status = (must_inflate ? read_compressed : read_plain)(self, string_text(&message), fields,
                                                               progress);
    string_fini(&message);
    return status;
}

struct status first_message_read(const struct first_message *self, struct field_set *fields,
                                 struct json_progress *progress) {
    fields->problem = self->problem;
    if (is_prefixed(self) && !self->is_complete && self->prefix_length)
        fields->problem = "it is cut short";
    if (fields->problem || (first_message_is_of_stream(self) && !self->has_begun))
        return (struct status){0};
    if (self->parameters.is_broken)
        return status_no_memory();
    struct text bytes = slice_text(buffer_next(&self->body, (struct slice){0}));
    if (self->layout.unwrap)
        return read_wrapped(self, bytes, fields, progress);
    return (is_compressed(self) ? read_compressed : read_plain)(self, bytes, fields, progress);
}
