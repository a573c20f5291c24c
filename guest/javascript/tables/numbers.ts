/** What Node puts around and between the digits of a number. */
import { DEFAULT_LOCALE, type NumberForm, type NumberTable, type Part } from "../src/table_types";
import { Pool } from "./pool";

type Options = Intl.NumberFormatOptions;

const DIGITS = ["integer", "group", "decimal", "fraction"];

function templateOf(parts: Intl.NumberFormatPart[], symbol: string | undefined): Part[] {
  const kept = parts.filter(({ type }, i) => !DIGITS.includes(type) || !DIGITS.includes(parts[i - 1]?.type));
  return kept.map(({ type, value }) =>
    DIGITS.includes(type) ? ["number", ""] : [type, type === "currency" && value === symbol ? "" : value],
  );
}

function formOf(locale: string, options: Options): [form: NumberForm, symbol?: string] {
  const plain = { ...options, minimumFractionDigits: 0, maximumFractionDigits: 1 };
  const [usual, signed] = [plain, { ...plain, signDisplay: "always" as const }].map(
    (all) => new Intl.NumberFormat(locale, all),
  );
  const scale = options.style === "percent" ? 100 : 1;
  const values = (value: number, wanted: string): string[] =>
    usual.formatToParts(value / scale).flatMap((part) => (part.type === wanted ? [part.value] : []));
  const [symbol] = values(2, "currency");
  const templates = [2, 1].flatMap((size) =>
    [usual.formatToParts(size / scale), usual.formatToParts(-size / scale), signed.formatToParts(size / scale)].map(
      (parts) => templateOf(parts, symbol),
    ),
  );
  const form = {
    templates,
    group: values(1e6, "group")[0],
    decimal: values(1.5, "decimal")[0],
    groupSize: values(1e9, "integer")[1].length,
    groupedFrom: values(1000, "group").length ? 4 : 5,
  };
  return [form, symbol];
}

function tableOf(locale: string, wanted: Record<string, Options>): NumberTable {
  const forms = new Pool<NumberForm>();
  const styles: NumberTable["styles"] = {};
  for (const [key, options] of Object.entries(wanted)) {
    const [form, symbol] = formOf(locale, options);
    const digits = symbol && new Intl.NumberFormat(locale, options).resolvedOptions().maximumFractionDigits;
    styles[key] = symbol ? [forms.indexOf(form), digits as number, symbol] : [forms.indexOf(form)];
  }
  const compact: Options = { style: "currency", currency: "USD", notation: "compact", maximumFractionDigits: 1 };
  const hasCompactCents = new Intl.NumberFormat("en-US", compact).format(1) !== "$1";
  return { forms: forms.items, styles, nan: NaN.toLocaleString(locale), hasCompactCents };
}

export const numberTable = (locale: string): NumberTable =>
  tableOf(locale, { decimal: {}, percent: { style: "percent" } });

const COMMON_CURRENCIES =
  `AED ARS AUD BDT BHD BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP HKD HUF IDR ILS INR ISK JPY KES KRW
  KWD MXN MYR NGN NOK NZD PHP PKR PLN RON RUB SAR SEK SGD THB TRY TWD UAH USD VND ZAR`.split(/\s+/);

export function currencyTable(locale: string): NumberTable {
  const wanted: Record<string, Options> = {};
  function want(
    currency: string,
    currencyDisplay: Options["currencyDisplay"],
    currencySign: Options["currencySign"],
  ): void {
    wanted[`${currency} ${currencyDisplay} ${currencySign}`] = {
      style: "currency",
      currency,
      currencyDisplay,
      currencySign,
    };
  }
  for (const currency of COMMON_CURRENCIES) {
    for (const display of ["symbol", "narrowSymbol", "code"] as const) want(currency, display, "standard");
    want(currency, "symbol", "accounting");
    // Other languages have other rules for the plural.
    if (locale === DEFAULT_LOCALE) want(currency, "name", "standard");
  }
  if (locale === DEFAULT_LOCALE)
    for (const currency of Intl.supportedValuesOf("currency")) want(currency, "symbol", "standard");
  return tableOf(locale, wanted);
}

export function unitTable(locale: string): NumberTable {
  const wanted: Record<string, Options> = {};
  for (const unit of [...Intl.supportedValuesOf("unit"), "kilometer-per-hour", "mile-per-hour", "meter-per-second"])
    for (const unitDisplay of ["short", "narrow", "long"] as const)
      wanted[`${unit} ${unitDisplay}`] = { style: "unit", unit, unitDisplay };
  return tableOf(locale, wanted);
}
