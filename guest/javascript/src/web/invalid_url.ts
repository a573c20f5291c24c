/** Makes the constructor of `URL` fail as Node's does. */
export function withNodesFailure<Type extends new (...values: never[]) => object>(Url: Type): Type {
  const wrapped = new Proxy(Url, {
    construct(target, values: unknown[], newTarget): object {
      try {
        return Reflect.construct(target, values, newTarget) as object;
      } catch (error) {
        if (!(error instanceof TypeError) || !/^Invalid (base )?URL/.test(error.message)) throw error;
        throw Object.assign(new TypeError("Invalid URL"), { code: "ERR_INVALID_URL", input: String(values[0]) });
      }
    },
  });
  Object.defineProperty(Url.prototype, "constructor", { value: wrapped });
  return wrapped;
}
