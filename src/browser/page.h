/* Cloche's own C as a browser runs it: one WebAssembly module, of which the page makes an instance for each run's
 * supervisor, and each Worker another for its init. So here, unlike in the library, state is global.
 *
 * Numbers are passed as arguments, and bytes through the inbox. sdk/typescript/browser/host.ts is the other side. */
#pragma once

#include "base/error.h"
#include "wire/frame.h"

#define EXPORTED(name) __attribute__((export_name(#name)))
#define IMPORTED(name) __attribute__((import_module("page"), import_name(#name)))

/* What a supervisor tells the page, as frames. */
enum notice {
    NOTICE_ENVELOPE = 1, /* raw */
    NOTICE_COMPILE = 2,  /* the call's number, or 0 for the run's own code; name, text, whether for the map */
    NOTICE_LAUNCH = 3,   /* timeout, ram; the kind of guest, module, entry, arguments, the init's first frames */
    NOTICE_OUTPUT = 4,   /* the stream's number, text */
    NOTICE_TOOL = 5,     /* the call's number, timeout; name, arguments, schema */
    NOTICE_REPLY = 6,    /* raw: frames for the init */
    NOTICE_OVER = 7,     /* the attempt has ended */
    NOTICE_SOURCE = 8,   /* name and text of TypeScript that the code may come to need */
    NOTICE_RUST = 9,     /* raw: a request to compile */
};

IMPORTED(send) void page_send(const char *bytes, size_t length);
/* Milliseconds: since 1970, or on a clock that never goes back. */
IMPORTED(now) double page_now(bool is_real);
IMPORTED(random) void page_random(void *bytes, size_t count);
IMPORTED(chacha20) void page_chacha20(char *bytes, size_t count, const uint64_t *nonce, const uint8_t *key);
/* Returns how many bytes of UTF-8 it wrote to `out`, or -1 if the UTF-16 is broken. */
IMPORTED(decode) int page_decode(const char *encoding, const char *units, size_t length, char *out, size_t room);
/* Waits for that long or, with `for_frames`, until some have come. Returns how many bytes page_receive() will give. */
IMPORTED(wait) size_t page_wait(double milliseconds, bool for_frames);
IMPORTED(receive) void page_receive(char *bytes);
IMPORTED(read_guest) void page_read_guest(char *bytes, uint32_t address, uint32_t length);
IMPORTED(write_guest) void page_write_guest(const char *bytes, uint32_t address, uint32_t length);

extern struct buffer inbox;

/* Where the page is to put `length` bytes, in place of the last. NULL without memory. */
EXPORTED(inbox_open) char *inbox_open(size_t length);

/* Sends `frames` to the page, and empties it. It traps if memory ran out for them. */
void page_post(struct buffer *frames);
void page_notify(enum notice notice, const struct buffer *payload);

/* ERROR_INTERNAL for a name that is no error's. */
enum error_type page_error_type(struct slice name);
