/** Reads a date as V8 does. The language leaves open all but the ISO form, and programs rely on V8's way. */

const MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split(" ");
const ZONES: Record<string, number | undefined> = {
  ut: 0,
  utc: 0,
  z: 0,
  gmt: 0,
  cdt: -5,
  cst: -6,
  edt: -4,
  est: -5,
  mdt: -6,
  mst: -7,
  pdt: -7,
  pst: -8,
};

const ISO_DATE = /^(\d{4}|[-+]\d{6})(?!\d)(?:-(?:(0[1-9]|1[0-2])(?!\d)(?:-(?:(0[1-9]|[12]\d|3[01])(?!\d))?)?)?)?/;
const ISO_TIME =
  /^t([01]\d|2[0-3]|24(?=:00(?!:(?!00))(?!:00\.0*[1-9]))):([0-5]\d)(?::([0-5]\d)(?:\.(\d+))?)?(z|[-+](?:[01]\d|2[0-3]):?[0-5]\d)?$/;
/** A number, a word, white space, or one other character. A comment in parentheses is taken out first. */
const TOKEN = /\d+|[^\0-@\s]+|\s+|[^]/g;

interface Found {
  day: number[];
  month?: number;
  isIso: boolean;
  time: number[];
  /** 0 for AM, and 12 for PM. */
  half?: number;
  zone?: { sign: number; hours?: number; minutes?: number };
}

const isNumber = (token: string | undefined): boolean => token !== undefined && token[0] >= "0" && token[0] <= "9";
const isSign = (token: string | undefined): boolean => token === "+" || token === "-";
const isWord = (token: string | undefined): boolean => token !== undefined && /^[^\0-@\s]/.test(token);
const valueOf = (digits: string): number => Number(digits.replace(/^0+/, "").slice(0, 9));
const millisecondsOf = (digits: string): number => Number(digits.slice(0, 3).padEnd(3, "0"));

function withoutComments(text: string): string {
  let depth = 0;
  return text.replace(/[^]/g, (character) => {
    if (character === "(") return depth++ ? "" : "#";
    if (!depth) return character;
    if (character === ")") depth--;
    return "";
  });
}

function addTime(found: Found, value: number, isLast: boolean): boolean {
  if (found.time.length === 4) return false;
  found.time.push(value);
  while (isLast && found.time.length < 4) found.time.push(0);
  return true;
}

function skip(tokens: string[], wanted: string): boolean {
  return tokens[0] === wanted && Boolean(tokens.shift());
}

function takeNumber(found: Found, value: number, tokens: string[]): boolean {
  const { time, zone } = found;
  if (skip(tokens, ":")) {
    if (skip(tokens, ":")) return time.length === 0 && addTime(found, value, false) && addTime(found, 0, false);
    skip(tokens, ".");
    return addTime(found, value, false);
  }
  const continuesTime = time.length === 3 ? value < 1000 : (time.length === 1 || time.length === 2) && value < 60;
  if (skip(tokens, ".") && continuesTime) {
    addTime(found, value, false);
    if (!isNumber(tokens[0])) return false;
    addTime(found, millisecondsOf(tokens.shift() as string), true);
  } else if (zone?.hours !== undefined && zone.minutes === undefined && value < 60) {
    zone.minutes = value;
  } else if (continuesTime) {
    addTime(found, value, true);
    return !tokens.length || /^(\s|z$|[-+])/.test(tokens[0]);
  } else {
    skip(tokens, "-");
    return found.day.push(value) <= 3;
  }
  return true;
}

function takeWord(found: Found, word: string, tokens: string[], hasNumber: boolean): boolean {
  const [month, zone] = [MONTHS.indexOf(word.slice(0, 3)), Object.hasOwn(ZONES, word) ? ZONES[word] : undefined];
  if ((word === "am" || word === "pm") && found.time.length) {
    found.half = word === "am" ? 0 : 12;
  } else if (month >= 0) {
    found.month = month + 1;
    skip(tokens, "-");
  } else if (zone !== undefined && hasNumber) {
    found.zone = { sign: zone < 0 ? -1 : 1, hours: Math.abs(zone), minutes: 0 };
  } else {
    // Any word may come before the first number, if it does not touch it.
    return !hasNumber && !isNumber(tokens[0]);
  }
  return true;
}

function takeOffset(found: Found, sign: number, tokens: string[]): boolean {
  const digits = isNumber(tokens[0]) ? (tokens.shift() as string) : "";
  const value = valueOf(digits);
  if (tokens[0] === ":") found.zone = { sign, hours: value };
  else if (digits.length <= 2) found.zone = { sign, hours: value, minutes: 0 };
  else found.zone = { sign, hours: Math.floor(value / 100), minutes: value % 100 };
  return tokens[0] === ":" || (digits.length >= 1 && digits.length <= 4);
}

function takeLoosely(found: Found, text: string): boolean {
  const tokens: string[] = (text.includes("(") ? withoutComments(text) : text).match(TOKEN) ?? [];
  let hasNumber = found.day.length > 0;
  for (let token; (token = tokens.shift()) !== undefined;) {
    const isOffset = isSign(token) && (found.time.length > 0 || (found.zone?.hours === 0 && found.zone.minutes === 0));
    let isGood;
    if (isNumber(token)) isGood = takeNumber(found, valueOf(token), tokens);
    else if (isWord(token)) isGood = takeWord(found, token, tokens, hasNumber);
    else if (isOffset) isGood = takeOffset(found, token === "-" ? -1 : 1, tokens);
    else isGood = !hasNumber || !(isSign(token) || token === ")");
    if (!isGood) return false;
    hasNumber ||= isNumber(token) || isOffset;
  }
  return true;
}

/** What is not of the ISO form is read loosely, from where it stops being so. */
function find(text: string): Found | undefined {
  const [start = "", ...date] = ISO_DATE.exec(text) ?? [];
  const found: Found = { day: date.filter(Boolean).map(Number), isIso: false, time: [] };
  const rest = text.slice(start.length);
  if (start.startsWith("-000000")) return undefined;
  if (!start || start.endsWith("-") || (rest && !/^t(?![^\0-@\s])/.test(rest))) {
    return takeLoosely(found, rest) ? found : undefined;
  }
  const [whole, hour, minute, second = "0", fraction = "0", zone] =
    (rest ? ISO_TIME.exec(rest) : ["", "0", "0", "0", "0", "z"]) ?? [];
  if (whole === undefined) return undefined;
  const digits = zone?.replace(/\D/g, "") ?? "";
  found.time = [Number(hour), Number(minute), Number(second), millisecondsOf(fraction)];
  if (zone)
    found.zone = {
      sign: zone[0] === "-" ? -1 : 1,
      hours: Number(digits.slice(0, 2)),
      minutes: Number(digits.slice(2)),
    };
  return { ...found, isIso: true };
}

function dayOf({ day: [first, second = 1, third = 1], month: named, isIso }: Found): number[] {
  const startsWithYear = isIso || first < 1 || first > 31;
  const numbered = startsWithYear ? [first, second, third] : [third, first, second];
  const [year, month, day] = !named ? numbered : startsWithYear ? [first, named, second] : [second, named, first];
  const century = isIso || year < 0 || year > 99 ? 0 : year < 50 ? 2000 : 1900;
  return month >= 1 && month <= 12 && day >= 1 && day <= 31 ? [year + century, month - 1, day] : [NaN, 0, 1];
}

function clockOf({ time: [given = 0, minute = 0, second = 0, millisecond = 0], half }: Found): number[] {
  const hour = half === undefined ? given : given > 12 ? NaN : (given % 12) + half;
  const isValid =
    hour < 24 ? minute < 60 && second < 60 && millisecond < 1000 : hour === 24 && !(minute || second || millisecond);
  return [isValid ? hour : NaN, minute, second, millisecond];
}

export function parseDate(text: string): number {
  const found = find(text.split("\0")[0].toLowerCase());
  if (!found?.day.length) return NaN;
  const [[year, month, day], [hour, minute, second, millisecond]] = [dayOf(found), clockOf(found)];
  // The constructor takes a year under 100 for one of the 1900s, so such a year is reached by months.
  const [base, months] = year >= 0 && year < 100 ? [100, month + (year - 100) * 12] : [year, month];
  if (!found.zone) return new Date(base, months, day, hour, minute, second, millisecond).getTime();
  const { sign, hours = 0, minutes = 0 } = found.zone;
  return Date.UTC(base, months, day, hour, minute - sign * (hours * 60 + minutes), second, millisecond);
}
