/* What code that also runs in a browser takes from the system. base/platform.c gives it on Linux, and
 * browser/platform.c in a page, along with waiting, channels, UTF-16 and base64. The broker's part is in
 * broker/platform.h. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/* Of the calling thread. */
uint64_t platform_cpu_time(void);

/* As getrandom(). */
ssize_t platform_random(char *bytes, size_t count);

/* ChaCha20's stream, for a key of 32 bytes. */
void platform_seeded_random(char *bytes, size_t count, uint64_t nonce, const uint8_t *key);
