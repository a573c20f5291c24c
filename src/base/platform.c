#include "base/platform.h"

#include <sodium.h>
#include <sys/random.h>

#include "base/clock.h"

uint64_t platform_cpu_time(void)
{
    return clock_read(CLOCK_THREAD_CPUTIME_ID);
}

ssize_t platform_random(char *bytes, size_t count)
{
    return getrandom(bytes, count, 0);
}

void platform_seeded_random(char *bytes, size_t count, uint64_t nonce, const uint8_t *key)
{
    crypto_stream_chacha20((uint8_t *)bytes, count, (const uint8_t *)&nonce, key);
}
