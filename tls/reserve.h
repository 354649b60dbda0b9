/* Emergency memory for OpenSSL, which may crash, or permanently lose an algorithm or a certificate,
 * when an allocation fails. If malloc fails, OpenSSL gets a block from this reserve. The session
 * that needed the block is then ended, which frees it. */
#pragma once

#include <stddef.h>

/* The pages cost nothing until they are used. A handshake needs under 256 KiB. */
enum { TLS_RESERVE_SIZE = 8 << 20 };

/* Has no effect if anything, such as a preloaded library, has already used OpenSSL. */
void tls_reserve_install(void);

/* Returns how many times this thread has fallen back on the reserve. */
size_t tls_reserve_uses(void);
