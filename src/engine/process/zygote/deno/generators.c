#include "engine/process/zygote/deno/generators.h"

#include <link.h>
#include <sys/random.h>

#include "base/file.h"

#define MOST_DRAWS 16
/* V8's generator, which seeds each context's Math.random, is a seed and its state, in a block from malloc() that
 * follows a word with this size and three flags. */
#define BLOCK_SIZE 32
#define BLOCK_FLAGS UINT64_C(7)
#define CHACHA_START "expand 32-byte k"

struct state {
    uint64_t words[2];
};

struct candidate {
    struct state *place;
    struct state before;
};

static struct buffer candidates;
static struct state *v8;

static bool follows(struct state now, struct state before)
{
    for (int draws = 0; draws < MOST_DRAWS; draws++) {
        uint64_t mixed = before.words[0] ^ before.words[0] << 23;
        before = (struct state){{before.words[1], mixed ^ mixed >> 17 ^ before.words[1] ^ before.words[1] >> 26}};
        if (memcmp(&now, &before, sizeof now) == 0)
            return now.words[0] != 0;
    }
    return false;
}

/* The start of what sbrk() has given, or NULL. */
static uint64_t *find_heap(void)
{
    struct error ignored;
    SCOPED_BUFFER struct buffer maps = {0};
    const char *line =
        file_read("/proc/self/maps", MEGABYTE, -1, &maps, &ignored) ? strstr(maps.data, " [heap]\n") : NULL;
    while (line && line > maps.data && line[-1] != '\n')
        line--;
    return line ? (uint64_t *)strtoull(line, NULL, 16) : NULL; /* NOLINT(performance-no-int-to-ptr) */
}

void generators_watch(void)
{
    for (uint64_t *at = find_heap(); at && (void *)(at + 6) <= sbrk(0); at += 2) {
        struct state *place = (struct state *)(at + 3);
        if ((at[1] & ~BLOCK_FLAGS) == BLOCK_SIZE)
            buffer_append(&candidates,
                          (struct slice){(char *)&(struct candidate){place, *place}, sizeof(struct candidate)});
    }
}

/* It is the only pair of words that has moved as xorshift128+ does. */
static bool find_v8(void)
{
    size_t found = 0;
    for (size_t at = 0; at < candidates.length; at += sizeof(struct candidate)) {
        struct candidate candidate;
        memcpy(&candidate, candidates.data + at, sizeof candidate);
        if ((void *)(candidate.place + 1) <= sbrk(0) && follows(*candidate.place, candidate.before)) {
            v8 = candidate.place;
            found++;
        }
    }
    buffer_free(&candidates);
    return found == 1;
}

/* SQLite's is a static ChaCha state, which it seeds again if the first word is 0. The first object is the program. */
static int reset_sqlite(struct dl_phdr_info *program, size_t size, void *unused)
{
    (void)size;
    (void)unused;
    for (const ElfW(Phdr) *part = program->dlpi_phdr; part < program->dlpi_phdr + program->dlpi_phnum; part++) {
        char *zeroed =
            (char *)(program->dlpi_addr + part->p_vaddr + part->p_filesz); /* NOLINT(performance-no-int-to-ptr) */
        char *state = part->p_type == PT_LOAD
                          ? memmem(zeroed, part->p_memsz - part->p_filesz, CHACHA_START, strlen(CHACHA_START))
                          : NULL;
        if (state)
            memset(state, 0, sizeof(uint32_t));
    }
    return 1;
}

bool generators_find(struct error *error)
{
    dl_iterate_phdr(reset_sqlite, NULL);
    return find_v8() ||
           fail(error, ERROR_UNAVAILABLE, "cannot find its random numbers, which every sandbox would repeat");
}

bool generators_reseed(void)
{
    return getrandom(v8, sizeof *v8, 0) == sizeof *v8;
}
