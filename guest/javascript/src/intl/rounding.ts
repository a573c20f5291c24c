/** Rounds a number's shortest decimal form, as ICU does, so that 1.005 gives 1.01. */
import { choice, count, type Options } from "./options";

/** `digits` times ten to the `exponent`. */
export interface Decimal {
  isNegative: boolean;
  digits: bigint;
  exponent: number;
}

export interface Rounding {
  minimumIntegerDigits: number;
  /** The least and the most. With both kinds, `priority` chooses. */
  fraction?: [number, number];
  significant?: [number, number];
  priority: string;
  mode: string;
  stripsZeros: boolean;
}

const MODES = ["ceil", "floor", "expand", "trunc", "halfCeil", "halfFloor", "halfExpand", "halfTrunc", "halfEven"];

export function decimalOf(text: string): Decimal | undefined {
  const [, sign, whole, fraction = "", exponent = "0"] =
    /^([-+]?)(\d+)(?:\.(\d+))?(?:e([-+]?\d{1,3}))?$/i.exec(text) ?? [];
  if (!whole) return undefined;
  return { isNegative: sign === "-", digits: BigInt(whole + fraction), exponent: Number(exponent) - fraction.length };
}

/** The power of ten of its first digit. */
export const magnitudeOf = ({ digits, exponent }: Decimal): number =>
  digits ? String(digits).length - 1 + exponent : 0;

function fractionRange(options: Options, [usualLeast, usualMost]: number[]): [number, number] {
  const [givenLeast, givenMost] = [
    count(options, "minimumFractionDigits", 0, 20),
    count(options, "maximumFractionDigits", 0, 20),
  ];
  const least = givenLeast ?? Math.min(usualLeast, givenMost ?? usualLeast);
  const most = givenMost ?? Math.max(usualMost, least);
  if (least > most) throw new RangeError("maximumFractionDigits value is out of range.");
  return [least, most];
}

export function roundingOf(options: Options, usualFraction: number[], isCompact: boolean): Rounding {
  if (options.roundingIncrement !== 1) choice(options, "roundingIncrement", []);
  choice(options, "roundingPriority", ["auto"]);
  const rounding = {
    minimumIntegerDigits: count(options, "minimumIntegerDigits", 1, 21) ?? 1,
    priority: "auto",
    mode: choice(options, "roundingMode", MODES) ?? "halfExpand",
    stripsZeros: choice(options, "trailingZeroDisplay", ["auto", "stripIfInteger"]) === "stripIfInteger",
  };
  if (options.minimumSignificantDigits !== undefined || options.maximumSignificantDigits !== undefined) {
    const least = count(options, "minimumSignificantDigits", 1, 21) ?? 1;
    return { ...rounding, significant: [least, count(options, "maximumSignificantDigits", least, 21) ?? 21] };
  }
  if (isCompact && options.minimumFractionDigits === undefined && options.maximumFractionDigits === undefined)
    return { ...rounding, fraction: [0, 0], significant: [1, 2], priority: "morePrecision" };
  return { ...rounding, fraction: fractionRange(options, usualFraction) };
}

function goesUp(mode: string, isNegative: boolean, kept: bigint, rest: bigint, unit: bigint): boolean {
  if (rest === 0n) return false;
  if (mode.startsWith("half") && rest * 2n !== unit) return rest * 2n > unit;
  const way = mode.replace("half", "").toLowerCase();
  return way === "even" ? kept % 2n === 1n : way === "expand" || way === (isNegative ? "floor" : "ceil");
}

export function round(value: Decimal, { fraction, significant, mode }: Rounding): Decimal {
  const last = Math.min(
    fraction ? -fraction[1] : Infinity,
    significant ? magnitudeOf(value) - significant[1] + 1 : Infinity,
  );
  if (last <= value.exponent) return value;
  const { isNegative, digits } = value;
  const unit = 10n ** BigInt(last - value.exponent);
  const kept = digits / unit;
  return { isNegative, digits: goesUp(mode, isNegative, kept, digits % unit, unit) ? kept + 1n : kept, exponent: last };
}

/** The digits of a rounded number, before the point and after it. */
export function spell(value: Decimal, rounding: Rounding): [whole: string, fraction: string] {
  const places = Math.max(-value.exponent, 0);
  const all = (value.digits ? value.digits + "0".repeat(value.exponent + places) : "").padStart(places + 1, "0");
  const whole = all.slice(0, all.length - places);
  const fraction = all.slice(whole.length).replace(/0+$/, "");
  const least = rounding.fraction?.[0] ?? (rounding.significant?.[0] ?? 1) - magnitudeOf(value) - 1;
  return [
    whole.padStart(rounding.minimumIntegerDigits, "0"),
    rounding.stripsZeros && !fraction ? "" : fraction.padEnd(least, "0"),
  ];
}
