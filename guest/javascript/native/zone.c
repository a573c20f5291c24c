/* Local time. A zone is an array of doubles that the runner makes: the last year that it lists, or 0 if its last offset
 * holds for ever, and then a moment and the offset from then on for each period. All but the year are milliseconds. */
#include <math.h>

#include "native.h"

#define DAY 86400000.0

struct zone {
    double last_year;
    struct period {
        double start, offset;
    } periods[];
};

struct view {
    const struct zone *zone;
    size_t count;
};

/* It has no periods while the zone is UTC. */
static struct view local_zone;
static JSValue local_owner;

static double first_day_of(double year)
{
    return (365 * (year - 1970)) + floor((year - 1969) / 4) - floor((year - 1901) / 100) + floor((year - 1601) / 400);
}

static double days_in(double year)
{
    return first_day_of(year + 1) - first_day_of(year);
}

/* The rules go on after the list, so a later year is like the last listed one that has the same calendar. */
static double within_list(const struct zone *zone, double time)
{
    if (zone->last_year == 0 || time < first_day_of(zone->last_year) * DAY || fabs(time) > 9e15)
        return time;
    double year = floor(time / DAY / 365.2425) + 1971;
    while (first_day_of(year) * DAY > time)
        year--;
    double like = zone->last_year;
    while (days_in(like) != days_in(year) || fmod(first_day_of(year) - first_day_of(like), 7) != 0)
        like--;
    return time - ((first_day_of(year) - first_day_of(like)) * DAY);
}

/* A local time that a change skips or repeats has the offset from before the change. */
static double offset_in(struct view view, double time, bool is_local)
{
    if (view.count == 0)
        return 0;
    const struct period *periods = view.zone->periods;
    double listed = within_list(view.zone, time);
    size_t low = 1;
    for (size_t high = view.count; low < high;) {
        size_t middle = (low + high) / 2;
        double shift = is_local ? fmax(periods[middle - 1].offset, periods[middle].offset) : 0;
        if (periods[middle].start + shift <= listed)
            low = middle + 1;
        else
            high = middle;
    }
    return periods[low - 1].offset;
}

int64_t zone_offset(int64_t time)
{
    return (int64_t)offset_in(local_zone, (double)time, false);
}

int64_t zone_offset_of_local(int64_t local)
{
    return (int64_t)offset_in(local_zone, (double)local, true);
}

JSValue zone_add_name(JSContext *context, JSValue text, JSValueConst date)
{
    if (JS_IsException(text))
        return text;
    return engine_call_hook(context, "addZoneName", 2, (JSValue[]){text, JS_DupValue(context, date)});
}

static struct view view_of(JSContext *context, JSValueConst buffer)
{
    size_t size = 0;
    const struct zone *zone = (const struct zone *)JS_GetArrayBuffer(context, &size, buffer);
    return (struct view){zone, size < sizeof *zone ? 0 : (size - sizeof *zone) / sizeof(struct period)};
}

static NATIVE(set_zone)
{
    struct view view = view_of(context, arguments[0]);
    if (!view.zone)
        return JS_EXCEPTION;
    JS_FreeValue(context, local_owner);
    local_owner = JS_DupValue(context, arguments[0]);
    local_zone = view;
    return JS_UNDEFINED;
}

static NATIVE(offset_at)
{
    struct view view = view_of(context, arguments[0]);
    double time = 0;
    if (!view.zone || JS_ToFloat64(context, &time, arguments[1]))
        return JS_EXCEPTION;
    return JS_NewFloat64(context, offset_in(view, time, false));
}

static const JSCFunctionListEntry functions[] = {
    JS_CFUNC_DEF("setZone", 1, set_zone),
    JS_CFUNC_DEF("offsetAt", 2, offset_at),
};

void zone_install(JSContext *context, JSValueConst host)
{
    local_owner = JS_UNDEFINED;
    JS_SetPropertyFunctionList(context, host, functions, COUNT_OF(functions));
}
