/** `assert`: the browser port, which is of an older Node, put right. */
import ported from "assert/";
import { isDeepStrictEqual } from "assert/build/internal/util/comparisons.js";

import { markDifferent } from "../gaps";

type Check = (...values: unknown[]) => void;

const checks = { ...ported } as unknown as Record<string, Check>;

/** Node quotes the source or shows a difference, unless `isSimple`. */
function withOwnWords(check: Check, isSimple: (...values: unknown[]) => boolean = () => false): Check {
  return (...values) => {
    try {
      check(...values);
    } catch (error) {
      if (error instanceof ported.AssertionError && !isSimple(...values))
        markDifferent(error, "message", "the message of this assertion", error.message);
      throw error;
    }
  };
}

const areNumbers = (a: unknown, b: unknown, message: unknown): boolean =>
  message === undefined && [a, b].every((value) => typeof value === "number" || typeof value === "boolean");

/** The port takes NaN to be unequal to itself. */
const equal: Check = (...values) => (Object.is(values[0], values[1]) ? undefined : checks.equal(...values));
const notEqual: Check = (actual, expected, message) => {
  if (Object.is(actual, expected))
    throw message instanceof Error ? message : new ported.AssertionError({ actual, expected, message, operator: "!=" });
  checks.notEqual(actual, expected, message);
};
const deepEqual: Check = (...values) =>
  isDeepStrictEqual(values[0], values[1]) ? undefined : checks.deepEqual(...values);

const mended = {
  ...checks,
  ok: withOwnWords(checks.ok, (_, message) => message !== undefined),
  equal,
  notEqual,
  notStrictEqual: withOwnWords(checks.notStrictEqual, areNumbers),
  throws: withOwnWords(checks.throws, (_, expected) => expected === undefined),
  deepEqual: withOwnWords(deepEqual),
  strictEqual: withOwnWords(checks.strictEqual, areNumbers),
  deepStrictEqual: withOwnWords(checks.deepStrictEqual, areNumbers),
  notDeepStrictEqual: withOwnWords(checks.notDeepStrictEqual),
};

export const strict = Object.assign(mended.ok.bind(undefined), mended, {
  equal: mended.strictEqual,
  notEqual: mended.notStrictEqual,
  deepEqual: mended.deepStrictEqual,
  notDeepEqual: mended.notDeepStrictEqual,
});
export const assert = Object.assign(mended.ok, mended, { strict });
Object.assign(strict, { strict });
