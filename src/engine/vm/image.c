#include "engine/vm/image.h"

#include "base/file.h"
#include "base/text.h"
#include "confine/process.h"
#include "engine/vm/processor.h"
#include "ledger/home.h"
#include "packages/script.h"

bool image_locate(struct image *image, const char *libexec, struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    SCOPED_BUFFER struct buffer stamp = {0};
    *image = (struct image){0};
    buffer_format(&path, "%s/vm/stamp", libexec);
    if (!file_read(buffer_text(&path), KILOBYTE, -1, &stamp, error))
        return with_hint(error, "install Cloche again");
    if (!home_find_cache(&image->store))
        return fail(error, ERROR_UNAVAILABLE, "there is no folder for the vm engine's image: set CLOCHE_CACHE");
    buffer_append_text(&image->store, "/vm/v1");
    buffer_format(&image->folder, "%s/images/%.32s", image->store.data, buffer_text(&stamp));
    buffer_format(&image->launcher, "%s/cloche-monitor", libexec);
    SCOPED_FREE char *qemu = process_find(QEMU_PROGRAM, &path) ? realpath(path.data, NULL) : NULL;
    if (!qemu) {
        fail(error, ERROR_UNAVAILABLE, "the vm engine needs QEMU, and " QEMU_PROGRAM " is not on PATH");
        return with_hint(error, "install it: apt install " QEMU_PACKAGE " erofs-utils");
    }
    buffer_append_text(&image->qemu, qemu);
    return !(image->folder.failed || image->launcher.failed || image->qemu.failed) || fail_no_memory(error);
}

bool images_find(const char *libexec, struct buffer *path, struct buffer *own)
{
    struct error no_qemu;
    __attribute__((cleanup(image_free))) struct image image;
    (void)image_locate(&image, libexec, &no_qemu);
    buffer_format(path, "%s/images", buffer_text(&image.store));
    buffer_append(own, slice_after_last(buffer_slice(&image.folder), '/'));
    return own->length && !path->failed;
}

bool image_is_built(const struct image *image, struct error *error)
{
    if (access(image->folder.data, F_OK) == 0)
        return true;
    fail(error, ERROR_UNAVAILABLE, "the vm engine has no image for this version of Cloche");
    return with_hint(error, "make it with: cloche vm build");
}

void image_free(struct image *image)
{
    buffer_free(&image->store);
    buffer_free(&image->folder);
    buffer_free(&image->launcher);
    buffer_free(&image->qemu);
}

bool image_run_builder(const char *libexec, const char *const words[3], int progress, int cancel, struct error *error)
{
    return script_run(libexec, "vm.builder.main", "the builder of the vm engine's disks", words, progress, cancel,
                      error);
}
