/* native-quickjs CODE: prints the value of a script, run by QuickJS-ng with no sandbox. */
#include <quickjs.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    JSContext *context = JS_NewContext(JS_NewRuntime());
    JSValue value = JS_Eval(context, argv[1], strlen(argv[1]), "main.js", JS_EVAL_TYPE_GLOBAL);
    return JS_IsException(value) || puts(JS_ToCString(context, value)) < 0;
}
