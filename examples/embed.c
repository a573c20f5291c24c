/* Runs a request through libcloche. `make` builds it as build/bin/embed; by hand:
 *
 *     cc examples/embed.c -Iinclude -Lbuild/lib -lcloche -Wl,-rpath,"$PWD/build/lib" */
#include <cloche.h>
#include <stdio.h>
#include <string.h>

int main(void)
{
    const char *request = "{\"code\": \"6 * 7\", \"timeout\": \"1s\"}";
    cloche_runtime *runtime = cloche_runtime_new();
    cloche_envelope *envelope = runtime ? cloche_run(runtime, request, strlen(request), NULL) : NULL;
    bool success = envelope && cloche_envelope_success(envelope);
    if (envelope)
        puts(cloche_envelope_json(envelope, NULL));
    cloche_envelope_free(envelope);
    cloche_runtime_free(runtime);
    return success ? 0 : 1;
}
