#pragma once

/* Where the helpers are: CLOCHE_LIBEXEC, or else libexec/cloche beside the folder that holds this code, which is bin
 * for the command and lib for the library. The caller frees it. NULL without memory. */
char *helper_find_folder(void);
