#include "wire/tape.h"

#define MORE 0x80U

struct slice tape_write_head(char room[MAX_TAPE_HEAD], enum tape_kind kind, uint64_t number)
{
    size_t length = 0;
    room[length++] = (char)kind;
    for (; number >= MORE; number >>= 7)
        room[length++] = (char)(number | MORE);
    room[length++] = (char)number;
    return (struct slice){room, length};
}

bool tape_read(struct slice *tape, struct tape_entry *entry)
{
    const uint8_t *head = (const uint8_t *)tape->data;
    uint64_t number = 0;
    size_t length = 1;
    for (bool has_more = true; has_more; length++) {
        if (length >= smaller(tape->length, MAX_TAPE_HEAD))
            return false;
        number |= (uint64_t)(head[length] & ~MORE) << 7 * (length - 1);
        has_more = head[length] & MORE;
    }
    uint64_t count = head[0] >= TAPE_RANDOM ? number : 0;
    if (head[0] >= TAPE_KIND_COUNT || count > tape->length - length)
        return false;
    *entry = (struct tape_entry){(enum tape_kind)head[0], number, {tape->data + length, count}};
    *tape = slice_after(*tape, length + count);
    return true;
}
