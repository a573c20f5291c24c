#include "supervisor/request_memory.h"

#include <sys/mman.h>

/* The document is one allocation, and the rest of the request points into it. So only whole pages can go. */
static void drop_pages(struct slice text)
{
    size_t page = (size_t)getpagesize();
    text = slice_after(text, -(uintptr_t)text.data % page);
    if (text.length >= 16 * page)
        madvise((void *)text.data, text.length / page * page, MADV_DONTNEED);
}

void request_drop_file_text(const struct request *request)
{
    yyjson_obj_iter files = yyjson_obj_iter_with(yyjson_obj_get(yyjson_doc_get_root(request->document), "files"));
    for (yyjson_val *name = NULL; (name = yyjson_obj_iter_next(&files));) {
        yyjson_val *contents = yyjson_obj_iter_get_val(name);
        drop_pages(yyjson_is_str(contents) ? json_text(contents) : json_member(contents, "value"));
    }
}
