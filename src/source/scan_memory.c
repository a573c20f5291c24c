#include "source/scan_memory.h"

#include <sodium.h>

#include "base/thread.h"

#define MAX_QUESTIONS_SIZE (4 * KILOBYTE)

void scan_hash_add(uint8_t *hash, struct slice bytes)
{
    crypto_generichash_state state;
    crypto_generichash_init(&state, NULL, 0, SCAN_HASH_SIZE);
    crypto_generichash_update(&state, hash, SCAN_HASH_SIZE);
    crypto_generichash_update(&state, (const uint8_t *)(bytes.data ? bytes.data : ""), bytes.length);
    crypto_generichash_final(&state, hash, SCAN_HASH_SIZE);
}

static bool copy(struct scan_record *to, const struct scan_record *from)
{
    struct buffer questions = {0};
    buffer_append(&questions, buffer_slice(&from->questions));
    if (questions.failed)
        return false;
    buffer_free(&to->questions);
    *to = *from;
    to->questions = questions;
    return true;
}

bool scan_memory_find(struct scan_memory *memory, struct scan_record *record)
{
    SCOPED_LOCK(&memory->lock);
    const struct scan_record *slot = memory->slots ? &memory->slots[record->order[0] % SCAN_MEMORY_SLOTS] : NULL;
    return slot && memcmp(slot->order, record->order, SCAN_HASH_SIZE) == 0 && copy(record, slot);
}

void scan_memory_keep(struct scan_memory *memory, const struct scan_record *record)
{
    SCOPED_LOCK(&memory->lock);
    if (!memory->slots)
        memory->slots = calloc(SCAN_MEMORY_SLOTS, sizeof *memory->slots);
    if (memory->slots && !record->questions.failed && record->questions.length <= MAX_QUESTIONS_SIZE)
        copy(&memory->slots[record->order[0] % SCAN_MEMORY_SLOTS], record);
}

void scan_memory_free(struct scan_memory *memory)
{
    for (size_t i = 0; memory->slots && i < SCAN_MEMORY_SLOTS; i++)
        buffer_free(&memory->slots[i].questions);
    free(memory->slots);
    memory->slots = NULL;
}
