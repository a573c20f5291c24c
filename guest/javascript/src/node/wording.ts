/** Words QuickJS's errors as V8 does. Where that cannot be known, reading the message is an optional gap. */
import { optionalGap } from "../gaps";
import { explainCycle, explainJson } from "./wording_json";
import { explainAssignment, explainBigInt, explainCall } from "./wording_source";

const SAME =
  /^([^ ]+ is not defined|Cannot mix BigInt.*|Maximum call stack size exceeded|Invalid property descriptor.*)$/;

const REWORDED: [RegExp, string][] = [
  [/^cannot read property '(?!Symbol\.)(.*)' of (\w+)$/s, "Cannot read properties of $2 (reading '$1')"],
  [/^cannot set property '(?!Symbol\.)(.*)' of (\w+)$/s, "Cannot set properties of $2 (setting '$1')"],
  [
    /^this is not initialized$/,
    "Must call super constructor in derived class before accessing 'this' or returning from derived constructor",
  ],
  [/^([^ ]+) is not initialized$/, "Cannot access '$1' before initialization"],
  [/^(string too long|invalid string length)$/, "Invalid string length"],
  [/^invalid array length$/, "Invalid array length"],
  [/^Date value is NaN$/, "Invalid time value"],
  [/^empty array$/, "Reduce of empty array with no initial value"],
  [/^toPrimitive$/, "Cannot convert object to primitive value"],
  [/^BigInt division by zero$/, "Division by zero"],
  [/^BigInt are forbidden in JSON.stringify$/, "Do not know how to serialize a BigInt"],
  [/^bigint argument with unary \+$/, "Cannot convert a BigInt value to a number"],
  [/^cannot convert symbol to (\w+)$/, "Cannot convert a Symbol value to a $1"],
  [/^toString\(\) radix argument (.*)/, "toString() radix $1"],
];

function reword(error: object, message: string, subject: unknown): string | undefined {
  if (typeof subject === "string") return error instanceof SyntaxError ? explainJson(subject) : undefined;
  if (subject) return explainCycle(...(subject as [object[], object]));
  if (error instanceof URIError) return "URI malformed";
  if (SAME.test(message)) return message;
  if (/^not a (function|constructor)$/.test(message)) return explainCall(error);
  if (message === "cannot convert BigInt to number") return explainBigInt(error);
  if (message.endsWith("' is read-only")) return explainAssignment(error, message.split("'")[1]);
  const rule = REWORDED.find(([pattern]) => pattern.test(message));
  return rule && message.replace(...rule);
}

const worded = new WeakMap<object, string>();

/** `subject` is the text that JSON.parse refused, or the objects that JSON.stringify had entered and the one it met. */
export function wordError(error: object, message: string, subject: unknown): string {
  const text = worded.get(error) ?? reword(error, message, subject);
  if (text === undefined) optionalGap(`the wasm engine does not word the error "${message}" as Node does`);
  else worded.set(error, text);
  return text ?? message;
}
