/* What the old and the new process of an upgrade say to each other, over a SOCK_SEQPACKET pair.
 *
 *     old (handover.c)                        new (takeover.c)
 *     starts the binary, sends the offer ──>  applies its configuration, but accepts nobody
 *                                        <──  the answer
 *     seals its objects, sends them      ──>  stores them
 *                                        <──  UPGRADE_READY
 *     UPGRADE_COMMIT, and drains         ──>  accepts clients
 *
 * Until the commit only the old process serves, so either may give up and nothing is lost. File
 * descriptors are inherited, and messages name them by number. */
#pragma once

#include "engine/memory/object_report.h"
#include "gateway/server/listener.h"
#include "tls/tickets.h"

/* Holds the number of the new process's end of the pair. */
#define UPGRADE_VARIABLE "FANGATE_UPGRADE_FD"

/* The two processes may be different releases. Raise the version when any of these messages, or the
 * layout of the slot ledger, changes. The upgrade is then refused. */
enum { UPGRADE_VERSION = 1 };

enum { UPGRADE_MAX_SOCKETS = 1024, UPGRADE_CHUNK_SIZE = 64 << 10 };
enum { UPGRADE_READY = 'R', UPGRADE_COMMIT = 'C' }; /* Messages of one byte. */

/* The answer is the offer again, with `pid` and each socket's `is_kept` set. */
struct upgrade_offer {
    uint32_t version; /* Stays first in every version. */
    int32_t pid, ledger_fd;
    uint8_t ticket_keys[TLS_TICKET_KEYS_SIZE];
    uint32_t socket_count;
    struct listening_socket sockets[UPGRADE_MAX_SOCKETS]; /* Only `socket_count` are sent. */
};

static inline size_t upgrade_offer_size(const struct upgrade_offer *offer) {
    return offsetof(struct upgrade_offer, sockets) + offer->socket_count * sizeof *offer->sockets;
}

/* The object's bytes follow, in messages of UPGRADE_CHUNK_SIZE. An empty name ends the objects. */
struct upgrade_object {
    char name[OBJECT_NAME_SIZE];
    struct layout layout;
    int64_t first_id;
    bool is_evictable;
};
