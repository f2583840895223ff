/* SHA-256, from OpenSSL. */
#ifndef TRELLIS_BASE_SHA256_H
#define TRELLIS_BASE_SHA256_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct digest {
    uint8_t bytes[32];
};

struct digest_text {
    char text[65];
};

/* A running hash. A zeroed one has seen no bytes. */
struct sha256 {
    struct evp_md_ctx_st *context;
};

void sha256_add(struct sha256 *hash, const void *bytes, size_t n);

/* Releases the state and leaves `hash` zeroed, so it also serves to abandon one. */
struct digest sha256_finish(struct sha256 *hash);

struct digest sha256_of(const void *bytes, size_t n);

bool digest_equal(struct digest a, struct digest b);
struct digest_text digest_text(struct digest digest);

/* False unless `text` is exactly 64 hexadecimal digits. */
bool digest_parse(struct digest *out, const char *text);

#endif
