/* Local time by TZ, as glibc has it. wasi-libc knows only UTC. */
#pragma once

/* Call it before TZ is set. Returns 0, or -1 with an error set. */
int local_time_prepare(void);

/* The zone's abbreviation for standard or for daylight saving time. It lasts until the zone changes. */
const char *local_time_name(int is_dst);
