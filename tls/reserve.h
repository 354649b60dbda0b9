/* Memory set aside for OpenSSL, which is not safe when an allocation fails: it may crash, or lose
 * an algorithm or a certificate for good. So when malloc fails, OpenSSL is given a block of the
 * reserve, and the session that needed it is ended, which brings the block back. */
#pragma once

#include <stddef.h>

/* Its pages cost nothing until they are used. A handshake needs under 256 KiB. */
enum { TLS_RESERVE_SIZE = 8 << 20 };

/* It has no effect once anything, such as a preloaded library, has used OpenSSL. */
void tls_reserve_install(void);

/* How many blocks this thread has ever drawn. */
size_t tls_reserve_draws(void);
