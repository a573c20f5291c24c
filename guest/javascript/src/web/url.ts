/** `URL`, `URLSearchParams` and Node's `url`. */
import "./encoding";

import path from "path-browserify";
import { URL as PortedUrl, URLSearchParams } from "whatwg-url";

import { withNodesFailure } from "./invalid_url";

const URL = withNodesFailure(PortedUrl);
type URL = PortedUrl;

const CUSTOM = Symbol.for("nodejs.util.inspect.custom");
const PARTS = [
  "href",
  "origin",
  "protocol",
  "username",
  "password",
  "host",
  "hostname",
  "port",
  "pathname",
  "search",
  "searchParams",
  "hash",
];

type Inspect = (value: unknown, options: object) => string;

Object.defineProperty(URL.prototype, CUSTOM, {
  value(this: Record<string, unknown>, _depth: number, options: object, inspect: Inspect): string {
    return `URL ${inspect(Object.fromEntries(PARTS.map((part) => [part, this[part]])), options)}`;
  },
});

Object.defineProperty(URLSearchParams.prototype, CUSTOM, {
  value(this: URLSearchParams, _depth: number, options: object, inspect: Inspect): string {
    const pairs = [...this].map((pair) => pair.map((text) => inspect(text, options)).join(" => "));
    return `URLSearchParams {${pairs.length ? ` ${pairs.join(", ")} ` : ""}}`;
  },
});

function fileURLToPath(address: URL | string): string {
  const parsed = new URL(typeof address === "string" ? address : address.href);
  if (parsed.protocol !== "file:") throw new TypeError("The URL must be of scheme file");
  return decodeURIComponent(parsed.pathname);
}

function pathToFileURL(file: string): URL {
  return new URL(`file://${path.resolve(file).replace(/[%?#]/g, encodeURIComponent)}`);
}

shared.URL = URL;

export const url = { URL, URLSearchParams, fileURLToPath, pathToFileURL };
