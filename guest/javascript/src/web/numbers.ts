/** `toLocaleString` for numbers. QuickJS has no `Intl`, so every locale falls back to the default, en-US. */

interface Options {
  style?: string;
  currency?: string;
  useGrouping?: boolean;
  minimumFractionDigits?: number;
  maximumFractionDigits?: number;
}

const SIGNS: Record<string, string | undefined> = { USD: "$", EUR: "€", GBP: "£", JPY: "¥", INR: "₹" };

/** Rounds the number's shortest decimal form, half away from zero, so that 1.005 gives 1.01. */
function scaled(value: number | bigint, places: number): bigint {
  const [, whole = "0", fraction = "", exponent = "0"] = /(\d+)(?:\.(\d+))?(?:e(.+))?/.exec(String(value)) ?? [];
  const shift = Number(exponent) - fraction.length + places;
  const digits = BigInt(whole + fraction);
  const unit = 10n ** BigInt(Math.abs(shift));
  return shift >= 0 ? digits * unit : (digits + unit / 2n) / unit;
}

function format(this: number | bigint, _locale?: unknown, options: Options = {}): string {
  const value = this.valueOf();
  if (typeof value === "number" && !Number.isFinite(value)) return String(value).replace("Infinity", "∞");
  const { style, currency = "", minimumFractionDigits, maximumFractionDigits } = options;
  const usual = style === "currency" && currency !== "JPY" ? 2 : 0;
  const least = minimumFractionDigits ?? Math.min(usual, maximumFractionDigits ?? usual);
  const most = maximumFractionDigits ?? Math.max(least, style === "currency" || style === "percent" ? usual : 3);

  const digits = String(scaled(value, style === "percent" ? most + 2 : most)).padStart(most + 1, "0");
  const whole = digits.slice(0, digits.length - most);
  const fraction = digits.slice(whole.length).replace(/0+$/, "").padEnd(least, "0");
  const prefix = (value < 0 ? "-" : "") + (style === "currency" ? (SIGNS[currency] ?? `${currency}\u00a0`) : "");
  const grouped = options.useGrouping === false ? whole : whole.replace(/\B(?=(\d{3})+$)/g, ",");
  return prefix + grouped + (fraction && `.${fraction}`) + (style === "percent" ? "%" : "");
}

export function installNumberFormat(): void {
  for (const prototype of [Number.prototype, BigInt.prototype]) {
    Object.defineProperty(prototype, "toLocaleString", { value: format, writable: true, configurable: true });
  }
}
