#include "base/file.h"
#include "source/source.h"
#include "wire/protocol.h"

bool source_load(struct source *source, struct request *request, int cancel, source_outliner *outliner, void *context,
                 struct error *error)
{
    *source = (struct source){.language = request->language, .name = slice_after_last(request->file, '/')};
    bool is_in_file = request->file.length && !request->frozen;
    request->code_is_bytes |= is_in_file;
    return (!is_in_file || file_read(request->file.data, MAX_SOURCE_SIZE, cancel, &request->code, error)) &&
           source_examine(source, request, outliner, context, error);
}
