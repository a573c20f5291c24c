// Prints a line for each of a fixed sample of cases from a grid of locales, options and values: see tools/compare_node.py.
// Usage: node grid.cjs PART COUNT
/* global Buffer, console, process */
const [part, count] = [process.argv[2], Number(process.argv[3])];

const LOCALES =
  "en-US en en-GB en-CA en-AU en-IN de-DE de fr-FR es-ES it-IT pt-BR nl-NL sv-SE ru-RU ja-JP zh-CN ko-KR".split(" ");
const ZONES = `UTC Etc/GMT+5 America/New_York America/Los_Angeles America/Sao_Paulo America/St_Johns America/Phoenix
  America/Santiago America/Indiana/Knox Europe/London Europe/Dublin Europe/Berlin Europe/Moscow Europe/Istanbul Africa/Cairo
  Africa/Lagos Asia/Tokyo Asia/Kolkata Asia/Kathmandu Asia/Shanghai Asia/Tehran Australia/Sydney Australia/Lord_Howe
  Pacific/Auckland Pacific/Apia Pacific/Honolulu US/Central`.split(/\s+/);
const NUMBERS = [
  0,
  -0,
  1,
  -1,
  0.5,
  1.005,
  2.5,
  -0.004,
  12.345,
  999.5,
  1234,
  99999.9,
  999999,
  -1234567.891,
  1e15,
  1e21,
  1.5e-7,
  NaN,
  -Infinity,
  10n ** 25n,
  "12.50",
];
const MOMENTS = [0, 1709647629045, 1720000000000, 1735689599999, -1e12, 1e12];

let seed = 1;
const random = (limit) => (seed = (seed * 48271) % 2147483647) % limit;
const pick = (list) => list[random(list.length)];
/** Each option is given one time in `odds`. */
const some = (choices, odds = 2) =>
  Object.fromEntries(Object.entries(choices).flatMap(([name, values]) => (random(odds) ? [] : [[name, pick(values)]])));
const locale = () => (random(2) ? "en-US" : pick(LOCALES));
const [DIGITS, WIDTHS, STYLES] = [
  ["numeric", "2-digit"],
  ["narrow", "short", "long"],
  ["short", "medium", "long", "full"],
];

function numberCase() {
  const style = pick(
    [
      {},
      { style: "percent" },
      {
        style: "currency",
        currency: pick(["USD", "EUR", "GBP", "JPY", "INR", "CHF", "cad", "BRL", "KWD"]),
        ...some({ currencyDisplay: ["narrowSymbol", "code", "name"], currencySign: ["accounting"] }, 4),
      },
      {
        style: "unit",
        unit: pick(["byte", "celsius", "kilometer-per-hour", "percent", "day"]),
        ...some({ unitDisplay: WIDTHS }),
      },
    ].slice(0, 3 + random(2)),
  );
  const digits = {
    minimumFractionDigits: [0, 1, 2, 4],
    maximumFractionDigits: [0, 1, 2, 6],
    useGrouping: [true, false, "min2"],
  };
  const rare = {
    minimumIntegerDigits: [2, 5],
    minimumSignificantDigits: [1, 3],
    maximumSignificantDigits: [2, 5],
    notation: ["compact", "compact", "scientific", "engineering"],
    compactDisplay: ["long"],
    signDisplay: ["always", "exceptZero", "negative", "never"],
    roundingMode: ["ceil", "floor", "expand", "trunc", "halfCeil", "halfFloor", "halfTrunc", "halfEven"],
    trailingZeroDisplay: ["stripIfInteger"],
  };
  const [tag, options, value] = [locale(), { ...style, ...some(digits, 3), ...some(rare, 6) }, pick(NUMBERS)];
  const format = () => new Intl.NumberFormat(tag, options);
  return [
    [tag, options, String(value)],
    () => [format().format(value), format().formatToParts(value), format().resolvedOptions()],
  ];
}

function dateCase() {
  const date = { weekday: WIDTHS, year: DIGITS, month: [...DIGITS, ...WIDTHS], day: DIGITS };
  const time = { ...some({ hour: DIGITS, minute: DIGITS }, 1), ...some({ second: DIGITS }) };
  const fields = pick([
    some(date),
    time,
    { ...some(date), ...time },
    some({ ...date, hour: DIGITS, minute: DIGITS, second: DIGITS }),
    some({ dateStyle: STYLES, timeStyle: STYLES }),
  ]);
  const rare = {
    hour12: [true, false],
    hourCycle: ["h12", "h23"],
    timeZoneName: ["short", "long", "shortOffset", "longOffset"],
  };
  const options = {
    ...fields,
    ...some(rare, 6),
    ...some({ fractionalSecondDigits: [1, 3] }, 15),
    ...some({ timeZone: ZONES }),
  };
  const [tag, moment, method] = [
    locale(),
    new Date(pick(MOMENTS)),
    pick(["toLocaleString", "toLocaleDateString", "toLocaleTimeString", "parts"]),
  ];
  const format = () => new Intl.DateTimeFormat(tag, options);
  const all = () => [format().format(moment), format().formatToParts(moment), format().resolvedOptions()];
  return [[tag, options, moment, method], method === "parts" ? all : () => moment[method](tag, options)];
}

function zoneCase() {
  const zone = pick(ZONES);
  const fields = [
    pick([1900 + random(70), 1970 + random(55), 1970 + random(55), 2030 + random(500)]),
    pick([2, 9, 10, random(12)]),
    1 + random(31),
    random(4),
    30,
  ];
  function show() {
    process.env.TZ = zone;
    const date = new Date(...fields);
    const names = ["short", "long"].map((timeZoneName) => date.toLocaleString("en-US", { timeZoneName }));
    return [date, String(date), date.getDay(), ...names];
  }
  return [[zone, fields], show];
}

function collationCase() {
  const alphabet = [...pick(["abAB", "aAáÁàeéEoöøs ß", "a1 02-_.,'", "aBzяЯйиαΩ€😀’"])];
  const word = () => Array.from({ length: random(5) }, () => pick(alphabet)).join("");
  const options = some({ numeric: [true], sensitivity: ["base", "accent", "case"], caseFirst: ["upper", "lower"] }, 3);
  const [tag, first] = [locale(), word()];
  const second = pick([word(), word(), first.toUpperCase(), first.normalize("NFD").replace(/\p{M}/u, "")]);
  return [[tag, options, first, second], () => first.localeCompare(second, tag, options)];
}

function phraseCase() {
  const [value, style] = [pick([-2, -1, -0, 0, 1, 1.001, 1.5, 2, 3, 11, 21, 112, 1234]), pick(WIDTHS)];
  const [unit, numeric] = [pick(["second", "hours", "day", "week", "quarter", "years"]), pick(["auto", "always"])];
  const [list, type] = [[..."abcd"].slice(random(5)), pick(["conjunction", "disjunction", "unit"])];
  const show = () => [
    new Intl.RelativeTimeFormat("en", { style, numeric }).format(value, unit),
    new Intl.ListFormat("en", { style, type }).format(list),
    ["cardinal", "ordinal"].map((kind) => new Intl.PluralRules("en", { type: kind }).select(value)),
  ];
  return [[value, style, unit, numeric, list, type], show];
}

function parsingCase() {
  const dates = [
    "2021-03-07",
    "2021-3-7",
    "2021-03",
    "3/7/2021",
    "13/7/21",
    "March 7, 2021",
    "7 Mar 99",
    "Sun Mar 07 2021",
    "2021.03.07",
    "Mar 2021",
    "0099-01-31",
    "+012021-03-07",
    "2021-02-31",
    "on 5",
    "2021-",
    "1",
  ];
  const times = [
    "",
    "",
    "T10:20",
    "T10:20:30.4567",
    "t24:00:00",
    " 10:20",
    " 1:02:03 pm",
    ", 12:00 AM",
    " 10:20:30.5",
    " 25:00",
    " 10",
    " at 10:20",
    "T10",
  ];
  const zones = ["", "", "Z", " UTC", " GMT+2", "+05:30", "-0800", " -08", " PST", " CET", " (a (b) c)", " "];
  const text = [...(pick(dates) + pick(times) + pick(zones))];
  if (!random(3)) text.splice(random(text.length), random(2), pick([..."0912:-+./ Tx(", ""]));
  return [text.join(""), () => Date.parse(text.join(""))];
}

function jsonCase() {
  const text = [
    ...pick(['{"name": "A\\u00e9\\n", "list": [1, -2.5e+3, true], "none": null}', "[0.5, false, {}]", '"a"', "10"]),
  ];
  for (let left = 1 + random(2); left; left--)
    text.splice(random(text.length + 1), pick([0, 1, 1, 99]), pick([...'{}[],:"\\ \n0-.ex€', "", ""]));
  function show() {
    try {
      return JSON.parse(text.join(""));
    } catch (error) {
      return error.message;
    }
  }
  return [text.join(""), show];
}

function digitsCase() {
  const [value, radix, places] = [
    ((random(2e9) - 1e9) / (1 + random(999))) * Number(`1e${random(40) - 25}`),
    2 + random(35),
    random(20),
  ];
  const bytes = Array.from({ length: 6 }, () =>
    pick([0x41, 0x80, 0x9f, 0xa0, 0xbf, 0xc0, 0xc3, 0xe0, 0xe2, 0xed, 0xf0, 0xf4]),
  );
  return [
    [value, radix, places],
    () => [
      value.toString(radix),
      value.toFixed(places),
      value.toPrecision(places + 1),
      value.toExponential(places),
      String(Buffer.from(bytes)),
    ],
  ];
}

const makeCase = {
  digits: digitsCase,
  json: jsonCase,
  numbers: numberCase,
  dates: dateCase,
  zones: zoneCase,
  collation: collationCase,
  phrases: phraseCase,
  parsing: parsingCase,
}[part];
for (let left = count; left > 0; left--) {
  const [label, show] = makeCase();
  let shown;
  try {
    shown = JSON.stringify(show());
  } catch (error) {
    shown = error.message.startsWith("the wasm engine") ? "GAP" : error.name;
  }
  console.log(`${JSON.stringify(label)}\t${shown}`);
}
