#include "wire/delivery.h"

#include <search.h>

#include "base/text.h"

#define MAX_NAMES_SIZE (16 * MEGABYTE)
/* Stands for all that is past the limits of the list. No file that is listed from the working folder starts so. */
#define UNLISTED_NAME "..."

bool delivery_ignores(struct slice name)
{
    return slice_starts(name, ".") || slice_is(name, "__pycache__") || slice_is(name, "node_modules");
}

void delivery_add_unlisted(struct delivery *delivery, bool is_output, uint64_t size)
{
    delivery->is_cut = true;
    delivery->is_output_cut |= is_output;
    delivery->unlisted_size = add_saturating(delivery->unlisted_size, size);
}

void delivery_add(struct delivery *delivery, bool is_output, struct slice name, uint64_t size, const void *source)
{
    bool has_room = delivery->count < MAX_FILES_COUNT && delivery->names_size + name.length <= MAX_NAMES_SIZE;
    struct found_file *file = has_room ? calloc(1, sizeof *file + name.length + 1) : NULL;
    if (!file) {
        delivery_add_unlisted(delivery, is_output, size);
        return;
    }
    memcpy(file + 1, name.data, name.length);
    *file = (struct found_file){NULL, {(char *)(file + 1), name.length}, size, source, is_output, !utf8_is_valid(name)};
    *(delivery->last ? &delivery->last->next : &delivery->first) = file;
    delivery->last = file;
    delivery->count++;
    delivery->names_size += name.length;
    delivery->output_size = add_saturating(delivery->output_size, is_output && !file->is_omitted ? size : 0);
}

/* Two names are equal if they could not be saved side by side: they are the same, or one is a folder of the other. */
static int compare_places(const void *first, const void *second)
{
    struct slice a = ((const struct found_file *)first)->name;
    struct slice b = ((const struct found_file *)second)->name;
    int order = 0;
    while (order == 0 && a.length && b.length)
        order = slice_compare(slice_split(&a, '/'), slice_split(&b, '/'));
    return order;
}

static void keep(void *file)
{
    (void)file;
}

static void omit_clashes(const struct delivery *delivery)
{
    void *outputs = NULL;
    bool is_indexed = true;
    for (struct found_file *file = delivery->first; file && !delivery->last->is_output; file = file->next) {
        if (!file->is_output)
            file->is_omitted |= !is_indexed || tfind(file, &outputs, compare_places);
        else if (!file->is_omitted && !tsearch(file, &outputs, compare_places))
            is_indexed = false;
    }
    tdestroy(outputs, keep);
}

static bool is_candidate(const struct found_file *file)
{
    return !file->is_output && !file->is_omitted;
}

/* Of the candidates that are smaller than `bound`. */
static uint64_t size_below(const struct delivery *delivery, uint64_t bound)
{
    uint64_t total = 0;
    for (const struct found_file *file = delivery->first; file; file = file->next)
        total += is_candidate(file) && file->size < bound ? file->size : 0;
    return total;
}

/* So one large file does not push out many small ones. It bisects on the size, since glibc's qsort() makes a system
 * call that a worker may not. */
static void omit_the_largest(const struct delivery *delivery)
{
    uint64_t fitting = 0;
    for (uint64_t step = MAX_WORKING_FILES_SIZE; step; step /= 2)
        fitting += size_below(delivery, fitting + step) <= MAX_WORKING_FILES_SIZE ? step : 0;
    uint64_t room = MAX_WORKING_FILES_SIZE - size_below(delivery, fitting);
    for (struct found_file *file = delivery->first; file; file = file->next) {
        if (is_candidate(file) && file->size >= fitting) {
            file->is_omitted = file->size > room;
            room -= file->is_omitted ? 0 : file->size;
        }
    }
}

static void put_omission(struct buffer *out, struct slice name, uint64_t size)
{
    size_t mark = frame_begin(out, FRAME_FILE_OMITTED);
    frame_put_bytes(out, name);
    frame_put_number(out, size);
    frame_end(out, mark);
}

static void put_file(struct buffer *out, const struct found_file *file, file_reader *read)
{
    size_t before = out->length;
    size_t mark = frame_begin(out, FRAME_FILE);
    frame_put_bytes(out, file->name);
    bool is_read = !file->is_omitted && read(file, out);
    frame_end(out, mark);
    if (!is_read) {
        buffer_truncate(out, before);
        put_omission(out, file->name, file->size);
    }
}

bool delivery_choose(struct delivery *delivery, uint64_t disk)
{
    /* Links and holes would otherwise give more than the scratch space holds. */
    bool fits = !delivery->is_output_cut && delivery->output_size <= smaller(disk, MAX_FILES_SIZE);
    for (struct found_file *file = delivery->first; file; file = file->next)
        file->is_omitted |= file->is_output && !fits;
    omit_clashes(delivery);
    omit_the_largest(delivery);
    return fits;
}

bool delivery_put_next(struct delivery *delivery, file_reader *read, struct buffer *out)
{
    SCOPED_FREE struct found_file *file = delivery->first;
    if (file) {
        delivery->first = file->next;
        put_file(out, file, read);
    } else if (delivery->is_cut) {
        delivery->is_cut = false;
        put_omission(out, slice_of(UNLISTED_NAME), delivery->unlisted_size);
        return true;
    }
    return file;
}

void delivery_free(struct delivery *delivery)
{
    for (struct found_file *file = NULL; (file = delivery->first); free(file))
        delivery->first = file->next;
    *delivery = (struct delivery){0};
}

bool delivery_send(struct delivery *delivery, uint64_t disk, file_reader *read, struct channel *channel)
{
    bool fits = delivery_choose(delivery, disk);
    while (delivery_put_next(delivery, read, &channel->out) &&
           (channel_unsent(channel) < MEGABYTE || channel_flush(channel))) {
    }
    delivery_free(delivery);
    return fits;
}
