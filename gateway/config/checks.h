/* What the table cannot say: rules that involve several keys of one section, and the fields derived
 * from them. */
#pragma once

#include "gateway/config/loader.h"

void check_resolver(struct loader *loader, void *item);
void check_endpoint(struct loader *loader, void *item);
void check_health_check(struct loader *loader, void *item);
void check_balance(struct loader *loader, void *item);
void check_upstream(struct loader *loader, void *item);
void check_header(struct loader *loader, void *item);
void check_fanout(struct loader *loader, void *item);
void check_merge(struct loader *loader, void *item);
void check_route(struct loader *loader, void *item);
