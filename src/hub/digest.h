/* Checks a file against the hash that the hub lists for it: SHA-256 for a large file, and git's
 * SHA-1 of a blob for any other. */
#ifndef HUB_DIGEST_H
#define HUB_DIGEST_H

#include <nettle/sha1.h>
#include <nettle/sha2.h>

#include "hub/files.h"

typedef struct digest {
    const hub_file *file;
    bool is_large;
    struct sha1_ctx git;
    struct sha256_ctx large;
} digest;

void digest_start(digest *self, const hub_file *file);
void digest_add(digest *self, string bytes);

/* Ends the digest. */
bool digest_matches(digest *self);

#endif
