/** Turns the errno of a call on a file into Node's error. */

/** By WASI's number: Linux's, its name, and Node's words for it. */
const CODES: Record<number, [number, string, string] | undefined> = {
  2: [13, "EACCES", "permission denied"],
  8: [9, "EBADF", "bad file descriptor"],
  10: [16, "EBUSY", "resource busy or locked"],
  20: [17, "EEXIST", "file already exists"],
  22: [27, "EFBIG", "file too large"],
  25: [84, "EILSEQ", "illegal byte sequence"],
  28: [22, "EINVAL", "invalid argument"],
  31: [21, "EISDIR", "illegal operation on a directory"],
  32: [40, "ELOOP", "too many symbolic links encountered"],
  33: [24, "EMFILE", "too many open files"],
  37: [36, "ENAMETOOLONG", "name too long"],
  44: [2, "ENOENT", "no such file or directory"],
  51: [28, "ENOSPC", "no space left on device"],
  54: [20, "ENOTDIR", "not a directory"],
  55: [39, "ENOTEMPTY", "directory not empty"],
  63: [1, "EPERM", "operation not permitted"],
  69: [30, "EROFS", "read-only file system"],
  70: [29, "ESPIPE", "invalid seek"],
  75: [18, "EXDEV", "cross-device link not permitted"],
};

export const EEXIST = -20;
export const ENOENT = -44;

export function check<Result>(result: Result | number, syscall: string, path?: string, dest?: string): Result {
  if (typeof result !== "number" || result >= 0) return result as Result;
  const [errno, code, text] = CODES[-result] ?? [5, "EIO", "i/o error"];
  const places = [path, dest].flatMap((place) => (place === undefined ? [] : [` '${place}'`])).join(" ->");
  const error = Object.assign(new Error(`${code}: ${text}, ${syscall}${places}`), { errno: -errno, code, syscall });
  throw Object.assign(error, path !== undefined && { path }, dest !== undefined && { dest });
}
