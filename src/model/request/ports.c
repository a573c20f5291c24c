#include "model/request/ports.h"

#define MAX_ENTRIES 64

struct range {
    uint16_t first;
    uint16_t last;
};

bool port_parse(struct slice word, uint16_t *port)
{
    unsigned number = 0;
    for (size_t i = 0; i < word.length; i++)
        if (!is_digit(word.data[i]) || (number = 10 * number + (unsigned)(word.data[i] - '0')) > UINT16_MAX)
            return false;
    *port = (uint16_t)number;
    return number;
}

static bool read_range(yyjson_val *entry, struct range *range)
{
    struct slice word = json_word(entry);
    struct slice last = word;
    struct slice first = slice_split(&last, '-');
    return port_parse(first, &range->first) && port_parse(slice_has(word, '-') ? last : first, &range->last) &&
           range->first <= range->last;
}

bool ports_check(yyjson_val *entries, struct error *error)
{
    if (!yyjson_is_arr(entries) || yyjson_arr_size(entries) > MAX_ENTRIES)
        return fail(error, ERROR_INVALID_REQUEST,
                    "ports must be an array of up to %d ports and ranges, such as [3000, \"8000-8099\"]", MAX_ENTRIES);
    yyjson_arr_iter items = yyjson_arr_iter_with(entries);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));)
        if (!read_range(item, &(struct range){0}))
            return fail(error, ERROR_INVALID_REQUEST,
                        "item %zu of ports is not a port from 1 to 65535, or a range such as \"8000-8099\"", items.idx);
    return true;
}

/* The last port of an entry that has this one, or 0. */
static unsigned find_reach(yyjson_val *entries, unsigned port)
{
    struct range range;
    yyjson_arr_iter items = yyjson_arr_iter_with(entries);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));)
        if (read_range(item, &range) && range.first <= port && port <= range.last)
            return range.last;
    return 0;
}

bool ports_have(yyjson_val *entries, uint16_t port)
{
    return find_reach(entries, port);
}

yyjson_val *ports_find_wider(yyjson_val *inner, yyjson_val *outer)
{
    yyjson_arr_iter items = yyjson_arr_iter_with(inner);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));) {
        struct range range;
        if (!read_range(item, &range))
            return item;
        for (unsigned port = range.first; port <= range.last; port++)
            if (!(port = find_reach(outer, port)))
                return item;
    }
    return NULL;
}
