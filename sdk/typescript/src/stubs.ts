/** Tools as source code: for a model to read, and for a sandbox to run. */
import { isRecord, wrong } from "./request";
import { readTools, type Tool, type Tools } from "./tools";

type Schema = Record<string, unknown>;

interface Member {
  name: string;
  type: string;
  isRequired: boolean;
  schema: Schema;
}

/** How one language spells types. */
interface Dialect {
  any: string;
  scalars: Record<string, string>;
  literal(value: unknown): string;
  list(item: string): string;
  tuple(items: string[]): string;
  record(value: string): string;
  object(members: Member[]): string;
  both(types: string[]): string;
  /** Names that would not parse, or would hide what the stubs use. */
  taken: Set<string>;
  preamble: string[];
  /** `members` are the arguments, if the schema lists them, and `whole` is their type together. */
  stub(alias: string, name: string, tool: Tool, members: Member[] | undefined, whole: string): string;
}

const json = (value: unknown): string => JSON.stringify(value);
const schemaOf = (value: unknown): Schema => (isRecord(value) ? value : {});
const words = (text: string): Set<string> => new Set(text.split(/\s+/));
const isName = (text: string): boolean => /^[A-Za-z_]\w*$/.test(text);

function noteOf({ description, default: preset }: Schema, literal: (value: unknown) => string): string {
  const parts = [typeof description === "string" && description, preset !== undefined && `Default: ${literal(preset)}`];
  return parts.filter(Boolean).join(" ").replace(/\s+/g, " ");
}

const comment = (text: string): string => `/** ${text.replaceAll("*/", "*\\/").replaceAll("\n", "\n * ")} */`;

const typescript: Dialect = {
  any: "unknown",
  scalars: { string: "string", number: "number", integer: "number", boolean: "boolean", null: "null" },
  literal: json,
  list: (item) => (isName(item) ? `${item}[]` : `Array<${item}>`),
  tuple: (items) => `[${items.join(", ")}]`,
  record: (value) => `Record<string, ${value}>`,
  object(members) {
    const texts = members.map(({ name, type, isRequired, schema }) => {
      const note = noteOf(schema, json);
      return `${note && `${comment(note)} `}${isName(name) ? name : json(name)}${isRequired ? "" : "?"}: ${type}`;
    });
    return texts.length ? `{ ${texts.join("; ")} }` : "{}";
  },
  both: (types) => types.map((type) => (type.includes("|") ? `(${type})` : type)).join(" & "),
  taken: words(`callTool arguments await break case catch class const continue debugger default delete do else enum eval
    export extends false finally for function if implements import in instanceof interface let new null package private
    protected public return static super switch this throw true try typeof var void while with yield`),
  preamble: [],
  stub(alias, name, { description, schema }, members, whole) {
    const isOptional = members ? !members.some((member) => member.isRequired) : !schema;
    const head = `async function ${alias}(args: ${whole}${isOptional ? " = {}" : ""}): Promise<any> {`;
    return `${description ? `${comment(description)}\n` : ""}${head}\n  return callTool(${json(name)}, args);\n}`;
  },
};

const KEYWORDS = `call_tool False None True and as assert async await break class continue def del elif else except
  finally for from global if import in is lambda nonlocal not or pass raise return try while with yield __debug__`;

const inPython = (value: unknown): string =>
  value === null ? "None" : value === true ? "True" : value === false ? "False" : json(value);

const python: Dialect = {
  any: "Any",
  scalars: { string: "str", number: "float", integer: "int", boolean: "bool", null: "None" },
  literal: (value) => (value === null ? "None" : `Literal[${inPython(value)}]`),
  list: (item) => `list[${item}]`,
  tuple: (items) => `tuple[${items.join(", ") || "()"}]`,
  record: (value) => `dict[str, ${value}]`,
  object(members) {
    const item = ({ name, type, isRequired }: Member): string =>
      `${json(name)}: ${isRequired ? type : `NotRequired[${type}]`}`;
    return `TypedDict("Object", {${members.map(item).join(", ")}})`;
  },
  both: () => "Any",
  taken: words(`${KEYWORDS} bool dict float int list str tuple Any Literal NotRequired TypedDict`),
  // Annotations are never evaluated, so they need no imports and suit any version of Python.
  preamble: ["from __future__ import annotations"],
  stub(alias, name, { description, schema }, members, whole) {
    const keywords = words(KEYWORDS);
    let [parameters, passed] = schema ? [`arguments: ${whole}`, "arguments"] : ["**arguments: Any", "arguments"];
    if (members?.every((member) => isName(member.name) && !keywords.has(member.name))) {
      const ordered = members.toSorted((a, b) => Number(b.isRequired) - Number(a.isRequired));
      parameters = ordered.map((one) => `${one.name}: ${one.type}${one.isRequired ? "" : " = ..."}`).join(", ");
      passed = `{${members.map((member) => `"${member.name}": ${member.name}`).join(", ")}}`;
      if (members.some((member) => !member.isRequired)) passed = `{k: v for k, v in ${passed}.items() if v is not ...}`;
    }
    const notes = (members ?? []).map((member) => [member.name, noteOf(member.schema, inPython)]);
    const lines = [description, ...notes.map(([key, note]) => note && `${key}: ${note}`)].filter(Boolean);
    const text = lines.join("\n").replace(/["\\]/g, "\\$&").replaceAll("\0", "\\x00").replaceAll("\n", "\n    ");
    const body = `${text && `    """${text}"""\n`}    return call_tool(${json(name)}, ${passed})`;
    return `def ${alias}(${parameters}) -> Any:\n${body}`;
  },
};

class Speller {
  readonly #open = new Set<Schema>();

  constructor(
    readonly dialect: Dialect,
    readonly root: Schema,
  ) {}

  members({ properties, required }: Schema): Member[] | undefined {
    if (!isRecord(properties)) return undefined;
    return Object.entries(properties).map(([name, schema]) => {
      const isRequired = Array.isArray(required) && required.includes(name);
      return { name, type: this.type(schema), isRequired, schema: schemaOf(schema) };
    });
  }

  /** A schema that holds itself is spelt once. */
  type(schema: unknown): string {
    if (!isRecord(schema) || this.#open.has(schema)) return this.dialect.any;
    this.#open.add(schema);
    const text = this.#spell(schema);
    this.#open.delete(schema);
    return text;
  }

  #spell(schema: Schema): string {
    const { dialect } = this;
    const either = (types: string[]): string => [...new Set(types)].join(" | ") || dialect.any;
    const each = (list: unknown): string[] => (Array.isArray(list) ? list.map((item) => this.type(item)) : []);
    if (typeof schema.$ref === "string") return this.type(this.#follow(schema.$ref));
    if ("const" in schema) return dialect.literal(schema.const);
    if (Array.isArray(schema.enum)) return either(schema.enum.map((value) => dialect.literal(value)));
    const kinds = [schema.type ?? (schema.properties ? "object" : schema.items ? "array" : [])].flat();
    const own = either(kinds.map((kind) => this.#kind(kind, schema)));
    const parts = [own, either(each(schema.anyOf ?? schema.oneOf)), ...each(schema.allOf)];
    const known = parts.filter((part) => part !== dialect.any);
    return known.length > 1 ? dialect.both(known) : (known[0] ?? dialect.any);
  }

  #kind(kind: unknown, schema: Schema): string {
    const { dialect } = this;
    if (kind === "object") {
      const members = this.members(schema);
      return members ? dialect.object(members) : dialect.record(this.type(schema.additionalProperties));
    }
    if (kind !== "array")
      return Object.hasOwn(dialect.scalars, String(kind)) ? dialect.scalars[String(kind)] : dialect.any;
    const items = schema.prefixItems ?? schema.items;
    return Array.isArray(items) ? dialect.tuple(items.map((item) => this.type(item))) : dialect.list(this.type(items));
  }

  #follow(reference: string): unknown {
    const [start, ...steps] = reference.split("/");
    const step = (at: unknown, key: string): unknown => schemaOf(at)[key.replaceAll("~1", "/").replaceAll("~0", "~")];
    return start === "#" ? steps.reduce(step, this.root) : undefined;
  }
}

const DIALECTS = new Map(Object.entries({ typescript, ts: typescript, python, py: python }));

/** Typed functions that call the tools. Paste them in a model's prompt, and run them ahead of the model's code. */
export function describeTools(tools: Tools, language: "typescript" | "python" = "typescript"): string {
  const dialect = DIALECTS.get(String(language).toLowerCase());
  if (!dialect) throw wrong("language", '"typescript" or "python"', language);
  const entries = readTools(tools);
  const names = new Set(entries.map(([name]) => name));
  const stubs = entries.map(([name, tool]) => {
    let alias = name.replace(/\W|^(?=\d)/g, "_");
    while (dialect.taken.has(alias) || (alias !== name && names.has(alias))) alias += "_";
    names.add(alias);
    const schema = schemaOf(tool.schema);
    const speller = new Speller(dialect, schema);
    const type = speller.type(schema);
    return dialect.stub(alias, name, tool, speller.members(schema), type === dialect.any ? dialect.record(type) : type);
  });
  return stubs.length ? `${[...dialect.preamble, ...stubs].join("\n\n")}\n` : "";
}
