#include "hub/digest.h"

#include <inttypes.h>
#include <nettle/base16.h>
#include <stdio.h>

void digest_start(digest *self, const hub_file *file) {
    *self = (digest){.file = file, .is_large = strlen(file->hash) == LFS_HASH_DIGITS};
    sha256_init(&self->large);
    sha1_init(&self->git);
    char header[32];
    int length = snprintf(header, sizeof header, "blob %" PRIu64, file->bytes);
    sha1_update(&self->git, (size_t)length + 1, (const uint8_t *)header);
}

void digest_add(digest *self, string bytes) {
    if (self->is_large) {
        sha256_update(&self->large, bytes.length, (const uint8_t *)bytes.data);
    } else {
        sha1_update(&self->git, bytes.length, (const uint8_t *)bytes.data);
    }
}

bool digest_matches(digest *self) {
    uint8_t sum[SHA256_DIGEST_SIZE];
    size_t length = self->is_large ? SHA256_DIGEST_SIZE : SHA1_DIGEST_SIZE;
    if (self->is_large) {
        sha256_digest(&self->large, length, sum);
    } else {
        sha1_digest(&self->git, length, sum);
    }
    char digits[LFS_HASH_DIGITS + 1] = {0};
    base16_encode_update(digits, length, sum);
    return strcmp(digits, self->file->hash) == 0;
}
