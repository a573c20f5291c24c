/** Time zones, and which of them is local. */
import { gap } from "../gaps";
import { host } from "../host";
import { ZoneStyle, type ZoneTable } from "../table_types";
import { readTable } from "../tables";

export interface Zone extends ZoneTable {
  /** As native/zone.c reads them. */
  periods?: ArrayBuffer;
}

/** ICU has these besides the database's, and newer Nodes take an offset. */
const OTHER_NAMES = /^([a-z]{3}$|systemv\/|[-+]\d|canada\/east|us\/pacific-|etc\/unknown)/i;

/** Undefined until TZ is set, so that most runs read no table. */
let local: Zone | undefined;

function periodsOf({ lastYear, changes }: Zone): ArrayBuffer {
  const numbers = new Float64Array(changes.length + 2);
  numbers.set([lastYear, -Infinity, changes[0] * 1000]);
  for (let i = 1, time = 0; i < changes.length; i += 2) {
    time += changes[i] * 1000;
    numbers[i + 2] = time;
    numbers[i + 3] = changes[i + 1] * 1000;
  }
  return numbers.buffer;
}

export function zoneNamed(name: string): Zone {
  const zone = readTable<Zone | null>(`zone/${name.toLowerCase()}`);
  if (zone) return zone;
  if (zone === null || OTHER_NAMES.test(name)) throw gap(`time zone named ${name}`);
  throw new RangeError(`Invalid time zone specified: ${name}`);
}

export const localZone = (): Zone => local ?? zoneNamed("UTC");

/** Follows the variable TZ. */
export function setLocalZone(variable: string | undefined): void {
  if (!local && (variable === undefined || variable === "UTC")) return;
  const zone = readTable<Zone | null>(`zone/${(variable ?? "UTC").replace(/^:/, "").toLowerCase()}`);
  // ICU minds the case here, and makes what it can of any other value.
  if (!zone || (variable && !/^:?[A-Z]/.test(variable))) throw gap(`time zone named "${variable}", which TZ asks for`);
  local = zone;
  host.setZone((zone.periods ??= periodsOf(zone)));
}

export const offsetAt = (zone: Zone, time: number): number => host.offsetAt((zone.periods ??= periodsOf(zone)), time);

export function nameAt(zone: Zone, time: number, style: ZoneStyle): string {
  const minutes = Math.trunc(offsetAt(zone, time) / 60000);
  const name = zone.names.findLast(
    ([from, offset, names]) => offset === minutes && from * 1000 <= time && names[style],
  );
  if (!name) throw gap(`name for the time zone ${zone.id} in ${new Date(time).getUTCFullYear()}`);
  return name[2][style];
}

/** For a name before 1970 or after 2038, V8 looks at a recent year that has the same calendar. */
function equivalentTime(time: number): number {
  if (time >= 0 && time < 2 ** 31 * 1000) return time;
  const date = new Date(time);
  const year = date.getUTCFullYear();
  const isLeap = year % 4 === 0 && (year % 100 !== 0 || year % 400 === 0);
  const weekday = new Date(new Date(0).setUTCFullYear(year)).getUTCDay();
  return date.setUTCFullYear(2008 + (((isLeap ? 1956 : 1967) + ((weekday * 12) % 28) + 84 - 2008) % 28));
}

export function addZoneName(text: string, date: Date): string {
  const time = equivalentTime(Date.prototype.getTime.call(date));
  return `${text} (${local ? nameAt(local, time, ZoneStyle.Plain) : "Coordinated Universal Time"})`;
}
