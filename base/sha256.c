#include "base/sha256.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"

/* OpenSSL fails here only when it is out of memory or its installation is broken. */
static void require(bool ok)
{
    if (!ok) {
        log_error("OpenSSL cannot compute SHA-256; check its installation and OPENSSL_CONF");
        _Exit(ERROR_RUNTIME);
    }
}

void sha256_add(struct sha256 *hash, const void *bytes, size_t n)
{
    if (!hash->context) {
        hash->context = EVP_MD_CTX_new();
        require(hash->context && EVP_DigestInit_ex(hash->context, EVP_sha256(), NULL));
    }
    require(EVP_DigestUpdate(hash->context, bytes, n));
}

struct digest sha256_finish(struct sha256 *hash)
{
    struct digest out;
    sha256_add(hash, "", 0);
    require(EVP_DigestFinal_ex(hash->context, out.bytes, NULL));
    EVP_MD_CTX_free(hash->context);
    hash->context = NULL;
    return out;
}

struct digest sha256_of(const void *bytes, size_t n)
{
    struct sha256 hash = {0};
    sha256_add(&hash, bytes, n);
    return sha256_finish(&hash);
}

bool digest_equal(struct digest a, struct digest b)
{
    return memcmp(a.bytes, b.bytes, sizeof a.bytes) == 0;
}

struct digest_text digest_text(struct digest digest)
{
    struct digest_text out;
    for (size_t i = 0; i < sizeof digest.bytes; i++)
        snprintf(out.text + 2 * i, 3, "%02x", digest.bytes[i]);
    return out;
}

bool digest_parse(struct digest *out, const char *text)
{
    size_t n = strspn(text, "0123456789abcdefABCDEF");
    if (n != 2 * sizeof out->bytes || text[n] != '\0')
        return false;
    for (size_t i = 0; i < sizeof out->bytes; i++)
        out->bytes[i] = (uint8_t)strtoul((char[]){text[2 * i], text[2 * i + 1], '\0'}, NULL, 16);
    return true;
}
