/** The locale that Node takes from its variables as it starts. Undefined for the usual one. */
export function localeOfVariables(get: (name: string) => string | undefined): string | undefined {
  const name = (get("LC_ALL") ?? get("LC_MESSAGES") ?? get("LANG") ?? "C").replace(/[.@].*/, "");
  return /^(C|POSIX|en_US|)$/.test(name) ? undefined : name.replace("_", "-");
}
