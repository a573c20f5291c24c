/** `structuredClone`. */
import { deserialize, serialize } from "@ungap/structured-clone";

import { refuseOptions } from "../gaps";

export function structuredClone(value: unknown, options?: object): unknown {
  refuseOptions(options, "structuredClone", ["transfer"]);
  try {
    return deserialize(serialize(value));
  } catch (error) {
    const isRefusal = error instanceof TypeError && error.message.startsWith("unable to serialize");
    throw isRefusal ? new DOMException(`${error.message}: it could not be cloned`, "DataCloneError") : error;
  }
}
