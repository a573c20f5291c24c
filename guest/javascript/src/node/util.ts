/** `util`: the browser port, with Node's own `inspect` and `format` in place of its old ones. */
import "./absent";
import "./process";

import { format, formatWithOptions, inspect, stripVTControlCharacters } from "node-inspect-extracted";
import util from "util/";

import { TextDecoder, TextEncoder } from "../web/encoding";

Object.assign(util, { format, formatWithOptions, inspect, stripVTControlCharacters, TextDecoder, TextEncoder });

Reflect.deleteProperty(globalThis, "Atomics");

export { format, formatWithOptions, inspect, util };
