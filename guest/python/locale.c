/* setlocale() as glibc's on a machine with LANG=C.UTF-8 and no other locale. wasi-libc's accepts any name. */
#include <Python.h>
#include <locale.h>
#include <stdbool.h>
#include <strings.h>

#include "gaps.h"

#define DEFAULT_LOCALE "C.UTF-8"
#define NAME_SIZE 64

/* By their numbers. */
static const char *const categories[] = {
    "LC_CTYPE", "LC_NUMERIC", "LC_TIME",    "LC_COLLATE",   "LC_MONETARY",    "LC_MESSAGES",       "LC_ALL",
    "LC_PAPER", "LC_NAME",    "LC_ADDRESS", "LC_TELEPHONE", "LC_MEASUREMENT", "LC_IDENTIFICATION",
};
#define CATEGORIES ((int)(sizeof categories / sizeof *categories))

/* An empty name is "C". */
static struct names {
    char of[CATEGORIES][NAME_SIZE];
} current;

char *__real_setlocale(int category, const char *name);

static const char *from_environment(int category)
{
    const char *const variables[] = {"LC_ALL", categories[category], "LANG"};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(variables); i++) {
        const char *value = getenv(variables[i]);
        if (value && *value)
            return value;
    }
    return DEFAULT_LOCALE;
}

/* Copies the category's name from `wanted`, which may be a list such as "LC_CTYPE=C.UTF-8;LC_NUMERIC=C;...". */
static bool choose(int category, const char *wanted, char name[NAME_SIZE])
{
    wanted = *wanted ? wanted : from_environment(category);
    if (strchr(wanted, ';')) {
        const char *item = strstr(wanted, categories[category]);
        if (!item || item[strlen(categories[category])] != '=')
            return false;
        wanted = item + strlen(categories[category]) + 1;
    }
    PyOS_snprintf(name, NAME_SIZE, "%.*s", (int)strcspn(wanted, ";"), wanted);
    if (!strcmp(name, "C") || !strcmp(name, "POSIX"))
        *name = '\0';
    if (!*name || (!strncmp(name, "C.", 2) && (!strcasecmp(name + 2, "UTF-8") || !strcasecmp(name + 2, "UTF8"))))
        return true;
    gap_report(GAP_OPTIONAL, "the wasm engine has no locales but C and C.UTF-8");
    return false;
}

static char *name_of(int category)
{
    return *current.of[category] ? current.of[category] : "C";
}

static char *name_of_all(void)
{
    static char list[CATEGORIES * 2 * NAME_SIZE];
    bool are_alike = true;
    int length = 0;
    for (int i = 0; i < CATEGORIES; i++) {
        if (i == LC_ALL)
            continue;
        are_alike &= !strcmp(name_of(i), name_of(LC_CTYPE));
        length +=
            PyOS_snprintf(list + length, sizeof list - length, "%s%s=%s", i ? ";" : "", categories[i], name_of(i));
    }
    return are_alike ? name_of(LC_CTYPE) : list;
}

char *__wrap_setlocale(int category, const char *wanted)
{
    if (category < 0 || category >= CATEGORIES)
        return NULL;
    if (wanted) {
        struct names next = current;
        for (int i = 0; i < CATEGORIES; i++)
            if (i != LC_ALL && (category == LC_ALL || category == i) && !choose(i, wanted, next.of[i]))
                return NULL;
        current = next;
        /* The two locales differ only in their encoding. */
        __real_setlocale(LC_CTYPE, *current.of[LC_CTYPE] ? DEFAULT_LOCALE : "C");
    }
    return category == LC_ALL ? name_of_all() : name_of(category);
}
