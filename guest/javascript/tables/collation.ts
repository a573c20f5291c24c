/** The weights of characters in ICU's root order, found by sorting them. */
import type { CollationTable, Weights } from "../src/table_types";

/** Latin, Greek and Cyrillic; punctuation and symbols; and emoji. */
const RANGES = [
  [0, 0x24f],
  [0x370, 0x4ff],
  [0x1e00, 0x1eff],
  [0x2000, 0x21ff],
  [0x2500, 0x27bf],
  [0xfe0f, 0xfe0f],
  [0x1f300, 0x1faff],
];
/** These change the weight of the letter before them. */
const JOINING = /[\u00b7\u0387\p{M}]/u;
/** ICU sorts this after everything. */
const LAST = "\uffff";

const [base, accent, variant] = (["base", "accent", "variant"] as const).map(
  (sensitivity) => new Intl.Collator("en", { sensitivity }).compare,
);

const between = (first: number, last: number): string[] =>
  Array.from({ length: last - first + 1 }, (_, index) => String.fromCodePoint(first + index));

/** A letter with a weight of its own, and its capital. Weights are even, which leaves room for whole numbers. */
function weighLetters(characters: string[], weights: Map<string, Weights>): void {
  let [leader, rank] = ["", 0];
  for (const character of [...characters].sort(variant)) {
    if (base(leader, character) === 0) {
      const isCapital = character === leader.toUpperCase() && accent(leader, character) === 0;
      const [primary] = weights.get(leader) ?? [""];
      if (leader) weights.set(character, isCapital ? [primary, "\x01", "\x02"] : [primary]);
    } else if (!leader || base(character, leader + LAST) > 0) {
      [leader, rank] = [character, rank + 2];
      weights.set(character, [String.fromCharCode(rank), "\x01", /\p{Lu}/u.test(character) ? "\x02" : "\x01"]);
    }
  }
}

function weighAccented(characters: string[], weights: Map<string, Weights>): void {
  const marks = between(0x300, 0x33f).sort((first, second) => accent(`q${first}`, `q${second}`));
  const weightOf = (mark: string): string =>
    String.fromCharCode(2 + marks.findIndex((other) => accent(`q${mark}`, `q${other}`) === 0));
  for (const character of characters) {
    const [letter, ...added] = character.normalize("NFD");
    const [primary, secondary, tertiary] = weights.get(letter) ?? [];
    if (
      primary &&
      secondary &&
      added.length &&
      added.every((mark) => marks.includes(mark)) &&
      base(letter, character) === 0
    )
      weights.set(character, [
        primary,
        secondary + added.map(weightOf).join(""),
        tertiary + "\x01".repeat(added.length),
      ]);
  }
}

/** Such as ß, æ and …. */
function weighLigatures(characters: string[], weights: Map<string, Weights>): void {
  for (const character of characters.filter((other) => !weights.has(other))) {
    const spelling = [character.normalize("NFKD"), "ss", "ae", "oe"].find((text) => base(text, character) === 0) ?? "";
    const primaries = Array.from(spelling, (letter) => weights.get(letter)?.[0]);
    if (spelling && primaries.every(Boolean)) weights.set(character, [primaries.join("")]);
  }
}

export function collationTables(): Map<number, CollationTable> {
  const all = RANGES.flatMap(([first, last]) => between(first, last)).filter((one) => /\p{Assigned}/u.test(one));
  const weights = new Map<string, Weights>(
    all.filter((one) => variant(one, "") === 0).map((one) => [one, ["", "", ""]]),
  );
  const characters = all.filter((one) => !weights.has(one) && !JOINING.test(one) && one === one.normalize("NFC"));
  weighLetters(characters, weights);
  weighAccented(characters, weights);
  weighLigatures(characters, weights);
  const tables = new Map<number, CollationTable>();
  for (const [character, weight] of weights) {
    const block = (character.codePointAt(0) as number) >> 8;
    tables.set(block, Object.assign(tables.get(block) ?? {}, { [character]: weight }));
  }
  return tables;
}
