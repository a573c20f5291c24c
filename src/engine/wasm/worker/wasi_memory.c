/* Apart from the rest of WASI, since a browser reaches the guest's memory in another way. */
#include "engine/wasm/worker/wasi.h"

char *wasi_memory(const struct wasi *wasi, uint64_t address, uint64_t length)
{
    size_t size = wasi->memory->size;
    return address <= size && length <= size - address ? wasi->memory->base + address : NULL;
}
