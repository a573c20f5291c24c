#include "egress/key_store.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <stdio.h>

#define MAGIC 0xFEEDFEED
#define VERSION 2
#define TRUSTED_CERTIFICATE 2

/* The format ends in a checksum that starts with the password, which is Java's usual one in UTF-16, and these words. */
static const char checksum_start[] = "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite";

static void put_number(struct buffer *out, uint64_t number, unsigned size)
{
    while (size--)
        buffer_append_byte(out, (char)(number >> (8 * size)));
}

static void put_text(struct buffer *out, const char *text)
{
    put_number(out, strlen(text), sizeof(uint16_t));
    buffer_append_text(out, text);
}

static size_t put_entries(struct buffer *out, struct slice certificates)
{
    size_t count = 0;
    uint8_t *bytes = NULL;
    long length = 0;
    BIO *source = BIO_new_mem_buf(certificates.data, (int)certificates.length);
    for (; source && PEM_bytes_read_bio(&bytes, &length, NULL, PEM_STRING_X509, source, NULL, NULL); count++) {
        char alias[32];
        snprintf(alias, sizeof alias, "authority-%zu", count);
        put_number(out, TRUSTED_CERTIFICATE, sizeof(uint32_t));
        put_text(out, alias);
        put_number(out, 0, sizeof(uint64_t));
        put_text(out, "X.509");
        put_number(out, (uint64_t)length, sizeof(uint32_t));
        buffer_append(out, (struct slice){(char *)bytes, (size_t)length});
        OPENSSL_free(bytes);
    }
    out->failed |= !source;
    BIO_free(source);
    ERR_clear_error();
    return count;
}

void key_store_write(struct buffer *out, struct slice certificates)
{
    SCOPED_BUFFER struct buffer entries = {0};
    SCOPED_BUFFER struct buffer summed = {0};
    uint8_t checksum[SHA_DIGEST_LENGTH] = {0};
    size_t count = put_entries(&entries, certificates);
    buffer_append(&summed, (struct slice){checksum_start, sizeof checksum_start - 1});
    put_number(&summed, MAGIC, sizeof(uint32_t));
    put_number(&summed, VERSION, sizeof(uint32_t));
    put_number(&summed, count, sizeof(uint32_t));
    buffer_append(&summed, buffer_slice(&entries));
    out->failed |=
        entries.failed || summed.failed || !EVP_Digest(summed.data, summed.length, checksum, NULL, EVP_sha1(), NULL);
    buffer_append(out, slice_after(buffer_slice(&summed), sizeof checksum_start - 1));
    buffer_append(out, (struct slice){(char *)checksum, sizeof checksum});
}
