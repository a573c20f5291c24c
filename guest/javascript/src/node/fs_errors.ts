/** Turns the errno of a call on a file into Node's error. */

const CODES: Record<number, [string, string] | undefined> = {
  2: ["EACCES", "permission denied"],
  8: ["EBADF", "bad file descriptor"],
  10: ["EBUSY", "resource busy or locked"],
  20: ["EEXIST", "file already exists"],
  25: ["EILSEQ", "illegal byte sequence"],
  28: ["EINVAL", "invalid argument"],
  31: ["EISDIR", "illegal operation on a directory"],
  32: ["ELOOP", "too many symbolic links encountered"],
  33: ["EMFILE", "too many open files"],
  37: ["ENAMETOOLONG", "name too long"],
  44: ["ENOENT", "no such file or directory"],
  51: ["ENOSPC", "no space left on device"],
  54: ["ENOTDIR", "not a directory"],
  55: ["ENOTEMPTY", "directory not empty"],
  63: ["EPERM", "operation not permitted"],
  69: ["EROFS", "read-only file system"],
  70: ["ESPIPE", "invalid seek"],
  75: ["EXDEV", "cross-device link not permitted"],
};

export const EEXIST = -20;
export const ENOENT = -44;

export function check<Result>(result: Result | number, syscall: string, path?: string): Result {
  if (typeof result !== "number" || result >= 0) return result as Result;
  const [code, text] = CODES[-result] ?? ["EIO", "i/o error"];
  const error = new Error(`${code}: ${text}, ${syscall}${path === undefined ? "" : ` '${path}'`}`);
  throw Object.assign(error, { errno: result, code, syscall }, path === undefined ? {} : { path });
}
