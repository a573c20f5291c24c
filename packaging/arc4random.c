/* Debian 12's libevent calls these, which glibc has only from 2.36. Defining them lets the packages run on 2.34. */
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/random.h>

#pragma clang diagnostic ignored "-Wmissing-prototypes"

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
void arc4random_buf(void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = getrandom((char *)bytes + done, size - done, 0);
        if (count < 0 && errno != EINTR)
            abort();
        done += count > 0 ? (size_t)count : 0;
    }
}

uint32_t arc4random(void)
{
    uint32_t number = 0;
    arc4random_buf(&number, sizeof number);
    return number;
}
