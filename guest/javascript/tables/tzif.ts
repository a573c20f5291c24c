/** Reads a file of the time zone database (RFC 8536). Times and offsets are in seconds. */

export type Change = [time: number, offset: number];

export interface History {
  firstOffset: number;
  changes: Change[];
  /** If a rule goes on for ever, the last year for which `changes` follows it; or else 0. */
  lastYear: number;
}

/** Any 40 years running have each of the 14 calendars. */
const YEARS_OF_RULE = 42;
const NAME = "(?:<[^>]*>|[A-Za-z]+)";
const RULE = new RegExp(`^${NAME}([-+\\d:]+)${NAME}([-+\\d:]*),(M[^,]+),(M[^,]+)$`);

function secondsOf(text: string): number {
  const [hours, minutes = 0, seconds = 0] = text.split(":").map((part) => Math.abs(Number(part)));
  return (text.startsWith("-") ? -1 : 1) * (hours * 3600 + minutes * 60 + seconds);
}

/** The local time that a rule such as M3.2.0/2 means in a year. */
function localTimeOf(rule: string, year: number): number {
  const [date, time = "2"] = rule.slice(1).split("/");
  const [month, week, weekday] = date.split(".").map(Number);
  const first = 1 + ((weekday - new Date(Date.UTC(year, month - 1)).getUTCDay() + 7) % 7);
  const day = first + (week - 1) * 7;
  const length = new Date(Date.UTC(year, month, 0)).getUTCDate();
  return Date.UTC(year, month - 1, day > length ? day - 7 : day) / 1000 + secondsOf(time);
}

function followRule(history: History, rule: string): History {
  if (!rule.includes(",")) return history;
  const [, standardText, summerText, start, end] = RULE.exec(rule) ?? [];
  if (!start) throw new Error(`cannot read the time zone rule ${rule}`);
  const standard = -secondsOf(standardText);
  const summer = summerText ? -secondsOf(summerText) : standard + 3600;
  const [from] = history.changes.at(-1) ?? [0];
  const firstYear = new Date(from * 1000).getUTCFullYear();
  const added = Array.from({ length: YEARS_OF_RULE + 1 }, (_, index): Change[] => [
    [localTimeOf(start, firstYear + index) - standard, summer],
    [localTimeOf(end, firstYear + index) - summer, standard],
  ]);
  const later = added
    .flat()
    .filter(([time]) => time > from)
    .sort(([first], [second]) => first - second);
  return { ...history, changes: [...history.changes, ...later], lastYear: firstYear + YEARS_OF_RULE };
}

export function readZone(file: Buffer): History {
  const countsAt = (header: number): number[] =>
    Array.from({ length: 6 }, (_, i) => file.readUInt32BE(header + 20 + 4 * i));
  const [universal, standard, leaps, oldTimes, oldTypes, letters] = countsAt(0);
  const header = 44 + oldTimes * 5 + oldTypes * 6 + letters + leaps * 8 + standard + universal;
  const [times, count] = [header + 44, countsAt(header)[3]];
  const offsetOf = (type: number): number => file.readInt32BE(times + count * 9 + type * 6);
  const changes = Array.from({ length: count }, (_, i): Change => [
    Number(file.readBigInt64BE(times + i * 8)),
    offsetOf(file[times + count * 8 + i]),
  ]);
  return followRule(
    { firstOffset: offsetOf(0), changes, lastYear: 0 },
    file.toString("latin1").split("\n").at(-2) ?? "",
  );
}
