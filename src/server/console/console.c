#include "server/console/console.h"

#include <sodium.h>

#include "authority/sign_in.h"

struct challenge {
    uint64_t expires_at;
    uint8_t nonce[16];
    uint8_t mac[crypto_auth_hmacsha256_BYTES];
};

void console_init(struct console *console)
{
    randombytes_buf(console->key, sizeof console->key);
}

static void seal(const struct console *console, const char *purpose, struct slice holder, struct challenge *challenge)
{
    crypto_auth_hmacsha256_state state;
    crypto_auth_hmacsha256_init(&state, console->key, sizeof console->key);
    crypto_auth_hmacsha256_update(&state, (const uint8_t *)challenge, offsetof(struct challenge, mac));
    crypto_auth_hmacsha256_update(&state, (const uint8_t *)purpose, strlen(purpose) + 1);
    crypto_auth_hmacsha256_update(&state, (const uint8_t *)holder.data, holder.length);
    crypto_auth_hmacsha256_final(&state, challenge->mac);
}

void console_make_challenge(const struct console *console, const char *purpose, struct slice holder,
                            struct buffer *challenge)
{
    struct challenge made = {ledger_now() + CHALLENGE_LIFETIME / MILLISECOND};
    randombytes_buf(made.nonce, sizeof made.nonce);
    seal(console, purpose, holder, &made);
    buffer_append(challenge, (struct slice){(const char *)&made, sizeof made});
}

bool console_check_challenge(const struct console *console, const char *purpose, struct slice holder,
                             struct slice challenge, struct error *error)
{
    struct challenge expected = {0};
    if (challenge.length == sizeof expected) {
        memcpy(&expected, challenge.data, sizeof expected);
        seal(console, purpose, holder, &expected);
        if (sodium_memcmp(&expected, challenge.data, sizeof expected) == 0 && expected.expires_at > ledger_now())
            return true;
    }
    fail(error, ERROR_DENIED, "the passkey's challenge has expired, or is not one that this server gave to %s",
         purpose);
    return with_hint(error, "try again");
}
