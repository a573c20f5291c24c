#include "source/rust.h"

#define MAX_ENTRIES 256
#define MAX_SIZE (64 * MEGABYTE)

struct rust_entry {
    struct rust_entry *next;
    struct digest digest;
    size_t key_length;
    size_t module_length;
    char bytes[]; /* the key, and then the module */
};

static struct rust_entry **find(struct rust_cache *cache, struct slice key)
{
    struct rust_entry **link = &cache->first;
    while (*link && !slice_equals((struct slice){(*link)->bytes, (*link)->key_length}, key))
        link = &(*link)->next;
    return link;
}

bool rust_cache_find(struct rust_cache *cache, struct slice key, struct rust_build *build)
{
    pthread_mutex_lock(&cache->lock);
    struct rust_entry **link = find(cache, key);
    struct rust_entry *entry = *link;
    if (entry) {
        *link = entry->next;
        entry->next = cache->first;
        cache->first = entry;
        buffer_append(&build->module, (struct slice){entry->bytes + entry->key_length, entry->module_length});
        build->digest = entry->digest;
    }
    pthread_mutex_unlock(&cache->lock);
    return entry;
}

static void drop_from(struct rust_entry **link)
{
    while (*link) {
        struct rust_entry *entry = *link;
        *link = entry->next;
        free(entry);
    }
}

void rust_cache_add(struct rust_cache *cache, struct slice key, const struct rust_build *build)
{
    size_t size = key.length + build->module.length;
    pthread_mutex_lock(&cache->lock);
    struct rust_entry *entry = size > MAX_SIZE || *find(cache, key) ? NULL : malloc(sizeof *entry + size);
    if (entry) {
        *entry = (struct rust_entry){cache->first, build->digest, key.length, build->module.length};
        memcpy(entry->bytes, key.data, key.length);
        memcpy(entry->bytes + key.length, build->module.data, build->module.length);
        cache->first = entry;
        struct rust_entry **link = &entry->next;
        for (size_t count = 1; *link && count < MAX_ENTRIES; count++, link = &(*link)->next) {
            size += (*link)->key_length + (*link)->module_length;
            if (size > MAX_SIZE)
                break;
        }
        drop_from(link);
    }
    pthread_mutex_unlock(&cache->lock);
}

void rust_cache_free(struct rust_cache *cache)
{
    drop_from(&cache->first);
}
