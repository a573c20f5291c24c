#include "model/request/purity.h"

#include "base/text.h"
#include "model/request/fields.h"

#define MAX_IMPORTS 256
#define MAX_IMPORT_LENGTH 256

bool purity_check_imports(yyjson_val *names, struct error *error)
{
    if (!yyjson_is_arr(names) || yyjson_arr_size(names) > MAX_IMPORTS)
        return fail(error, ERROR_INVALID_REQUEST, "allowed_imports must be an array of up to %d module names",
                    MAX_IMPORTS);
    yyjson_arr_iter items = yyjson_arr_iter_with(names);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));) {
        struct slice name = json_text(item);
        if (name.length <= MAX_IMPORT_LENGTH && text_is_made_of(name, "_-.@/:") && !strchr("./", name.data[0]))
            continue;
        fail(error, ERROR_INVALID_REQUEST, "item %zu of allowed_imports is not the name of a module", items.idx);
        return with_hint(error, "write one name each, such as \"numpy\" or \"@jscad/modeling\"; it covers what is "
                                "beneath it, and the code's own files need no entry");
    }
    return true;
}

bool purity_apply(struct request *request, struct error *error)
{
    if (!request->pure && request->allowed_imports) {
        fail(error, ERROR_INVALID_REQUEST, "allowed_imports is only for pure code");
        return with_hint(error, "add pure (--pure), or leave out allowed_imports: other code may import anything");
    }
    if (!request->pure)
        return true;
    const struct {
        const char *name;
        bool is_granted;
    } grants[] = {
        {"allowed_files", request->mounts.count},
        {"allowed_hosts", request->hosts.count},
        {"env_variables", yyjson_arr_size(request->env_variables)},
        {"trust_file", request->trust_file},
    };
    for (size_t i = 0; i < COUNT_OF(grants); i++) {
        if (grants[i].is_granted && request_asks(request, grants[i].name)) {
            fail(error, ERROR_INVALID_REQUEST, "pure code takes no grants, and the request has %s", grants[i].name);
            return with_hint(error, "pass data as input, or leave out pure (--pure) or %s (%s)", grants[i].name,
                             field_named(slice_of(grants[i].name))->flag);
        }
    }
    mount_wishes_free(&request->mounts);
    request->hosts.count = 0;
    request->env_variables = NULL;
    request->trust_file = false;
    return true;
}

bool purity_check_language(const struct request *request, enum language language, struct error *error)
{
    if (!request->pure || language != LANGUAGE_SHELL)
        return true;
    fail(error, ERROR_INVALID_REQUEST,
         "a shell script cannot be pure: it has no result, and each line starts a program");
    return with_hint(error, "leave out pure; with no grants, a script still reaches nothing");
}
