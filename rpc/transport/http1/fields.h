/* HTTP/1.1 header fields: the rules for both requests and replies, and the llhttp callbacks that
 * collect fields for both parsers. */
#pragma once

#include "rpc/base/string.h"
#include "rpc/call/headers.h"

#include <llhttp.h>

/* Limits the joined values of Connection, because every field's name is looked up in them. */
enum { HTTP1_CONNECTION_OPTIONS_SIZE = 256 };

/* True if the field applies to one connection only (RFC 9110 §7.6.1). `connection_options` is the
 * value of the Connection header. */
bool http1_is_hop_by_hop(struct text name, struct text connection_options);
/* True if the field's name is a token, and its value has no control character but tab. */
bool http1_is_legal_field(const struct header *field);
/* Returns an error message or NULL. It catches what llhttp accepts but a backend may answer by
 * closing a connection that other clients share. */
const char *http1_check_field(const struct header *field);
/* Counts one Transfer-Encoding field in `*count`. True unless it is the first and is "chunked". */
bool http1_is_unsupported_coding(struct text value, size_t *count);
void http1_write_field(struct string *out, struct text name, struct text value);

/* Collects a head or trailers from the pieces that llhttp reports. */
struct http1_fields {
    size_t size_limit;         /* limits.header_size. */
    struct string target;      /* The request target. Empty in a reply. */
    struct string name, value; /* The field in progress. */
    struct string options;     /* The values of Connection, joined with commas. */
    struct headers block;      /* The complete fields, with lower-case names and trimmed values. */
};

/* llhttp callbacks, for an llhttp->data that points to the http1_fields. They fail the parse once
 * http1_fields_are_too_large. */
int http1_on_target(llhttp_t *llhttp, const char *at, size_t length);
int http1_on_name(llhttp_t *llhttp, const char *at, size_t length);
int http1_on_value(llhttp_t *llhttp, const char *at, size_t length);
int http1_on_field(llhttp_t *llhttp);

bool http1_fields_are_too_large(const struct http1_fields *fields);
/* Frees what was collected, and keeps `size_limit` for the next block. */
void http1_fields_clear(struct http1_fields *fields);
