/* The zones are read by cloche._zones. As in glibc, TZ is looked at by tzset() and mktime(), and not by localtime(). */
#include "local_time.h"

#include <cloche_hooks.h>
#include <time.h>

#define HOUR 3600
/* How mktime() looks for a time with the tm_isdst that it was given: about a week at a step, for seven years. */
#define PROBE_STEP 601200
#define PROBE_REACH 229222800
#define MOST_GUESSES 6

struct period {
    int offset;
    int is_dst;
    const char *name;
};

static PyObject *zones;
/* Both are NULL for UTC. */
static PyObject *zone;
static char *setting;

int local_time_prepare(void)
{
    zones = PyImport_ImportModule("cloche._zones");
    return zones ? 0 : -1;
}

static int is_same(const char *one, const char *other)
{
    return one && other ? !strcmp(one, other) : one == other;
}

void cloche_tzset(void)
{
    const char *wanted = getenv("TZ");
    if (wanted && (!*wanted || !strcmp(wanted, "UTC")))
        wanted = NULL;
    if (is_same(wanted, setting))
        return;
    PyObject *loaded = wanted ? PyObject_CallMethod(zones, "load", "y", wanted) : NULL;
    if (wanted && !loaded)
        return;
    Py_XSETREF(zone, loaded);
    free(setting);
    setting = wanted ? strdup(wanted) : NULL;
}

/* Returns 0 with an error set on failure. The zone keeps the name alive. */
static int find_period(time_t moment, struct period *period)
{
    *period = (struct period){0, 0, "UTC"};
    if (!zone)
        return 1;
    PyObject *found = PyErr_Occurred() ? NULL : PyObject_CallMethod(zone, "at", "L", moment);
    int is_found = found && PyArg_ParseTuple(found, "iis", &period->offset, &period->is_dst, &period->name);
    Py_XDECREF(found);
    return is_found;
}

const char *local_time_name(int is_dst)
{
    cloche_tzset();
    if (!zone || PyErr_Occurred())
        return "UTC";
    PyObject *names = PyObject_GetAttrString(zone, "names");
    const char *name = names ? PyUnicode_AsUTF8(PyTuple_GET_ITEM(names, is_dst != 0)) : NULL;
    Py_XDECREF(names);
    return name ? name : "";
}

static int break_down(time_t moment, const struct period *period, struct tm *parts)
{
    time_t local = 0;
    if (__builtin_add_overflow(moment, period->offset, &local) || !gmtime_r(&local, parts)) {
        errno = EOVERFLOW;
        return 0;
    }
    parts->tm_gmtoff = period->offset;
    parts->tm_isdst = period->is_dst;
    parts->tm_zone = period->name;
    return 1;
}

static int break_down_or_raise(time_t moment, const struct period *period, struct tm *parts)
{
    if (break_down(moment, period, parts))
        return 0;
    PyErr_SetFromErrno(PyExc_OSError);
    return -1;
}

int __wrap__PyTime_localtime(time_t moment, struct tm *parts)
{
    struct period period;
    return find_period(moment, &period) ? break_down_or_raise(moment, &period, parts) : -1;
}

int __wrap__PyTime_gmtime(time_t moment, struct tm *parts)
{
    return break_down_or_raise(moment, &(struct period){0, 0, "GMT"}, parts);
}

/* The offset of the nearest time that is, or is not, daylight saving time. Without one, an hour's difference. */
static int find_offset_near(time_t moment, const struct period *actual, int *offset)
{
    *offset = actual->offset + (actual->is_dst ? -HOUR : HOUR);
    for (int distance = PROBE_STEP; zone && distance < PROBE_REACH; distance += PROBE_STEP) {
        for (int direction = -1; direction <= 1; direction += 2) {
            struct period other;
            if (!find_period(moment + (time_t)direction * distance, &other))
                return 0;
            if (other.is_dst != actual->is_dst) {
                *offset = other.offset;
                return 1;
            }
        }
    }
    return 1;
}

/* `is_dst` is negative if it is not known. A time that occurs twice gets the offset that the last call found. */
static int find_offset(time_t local, int is_dst, int *offset)
{
    static int last_offset;
    struct period period;
    struct period before = {0};
    *offset = last_offset;
    for (int guess = 0; guess < MOST_GUESSES; guess++, before = period, *offset = period.offset) {
        if (!find_period(local - *offset, &period))
            return 0;
        if (period.offset == *offset) {
            if (is_dst >= 0 && (is_dst != 0) != period.is_dst && !find_offset_near(local - *offset, &period, offset))
                return 0;
            break;
        }
        /* The clocks skipped this time, and the guesses alternate. */
        if (guess >= 2 && (is_dst < 0 ? before.is_dst <= period.is_dst : (is_dst != 0) != period.is_dst))
            break;
    }
    last_offset = *offset;
    return 1;
}

time_t __wrap_mktime(struct tm *parts)
{
    cloche_tzset();
    struct tm as_utc = *parts;
    errno = 0;
    time_t local = timegm(&as_utc);
    int offset = 0;
    struct period period;
    if (errno || PyErr_Occurred() || !find_offset(local, parts->tm_isdst, &offset) ||
        !find_period(local - offset, &period) || !break_down(local - offset, &period, parts))
        return -1;
    return local - offset;
}
