/* Describes a client's certificate as one element of Envoy's x-forwarded-client-cert header:
 *
 *     Hash=9f2c…;Subject="CN=billing,O=Shop";URI=spiffe://shop/billing;DNS=billing.internal */
#pragma once

#include "rpc/base/string.h"
#include "tls/session.h"

/* Adds nothing if the client has no verified certificate. Breaks `out` if memory runs out. */
void client_cert_describe(struct tls_session *session, struct string *out);
