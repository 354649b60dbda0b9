/* The parsers that the table names, one for each kind of scalar. */
#pragma once

#include "gateway/config/loader.h"

void parse_text(struct loader *loader, struct value value, void *out);        /* const char * */
void parse_path(struct loader *loader, struct value value, void *out);        /* const char * */
void parse_header_name(struct loader *loader, struct value value, void *out); /* const char * */
void parse_boolean(struct loader *loader, struct value value, void *out);     /* bool */
void parse_keyword(struct loader *loader, struct value value, void *out);     /* An enum. */
void parse_count(struct loader *loader, struct value value, void *out);       /* size_t */
void parse_workers(struct loader *loader, struct value value, void *out);     /* size_t */
void parse_size(struct loader *loader, struct value value, void *out);        /* size_t */
void parse_duration(struct loader *loader, struct value value, void *out);    /* int64_t */
void parse_address(struct loader *loader, struct value value, void *out);     /* config_address */

/* As the plain ones, with zero for `off`. */
void parse_count_or_off(struct loader *loader, struct value value, void *out);
void parse_duration_or_off(struct loader *loader, struct value value, void *out);

/* As parse_count, with zero for `any`. */
void parse_count_or_any(struct loader *loader, struct value value, void *out);

/* These leave `out` zeroed for "off". A log's target is "stdout" or a path. */
void parse_address_or_off(struct loader *loader, struct value value, void *out);
void parse_log_target(struct loader *loader, struct value value, void *out);
