/** The descriptors that the sandbox inherits. Deno has no way to use them but through the C library. */
export const CHANNEL = 6;
const INIT = 7;

const EINTR = 4;
const EAGAIN = 11;
const POLLIN = 1;
const POLLOUT = 4;
const F_SETFD = 2;
const FD_CLOEXEC = 1;
const O_CLOEXEC = 0o2000000;
const O_PATH = 0o10000000;

interface Libc {
  read(fd: number, into: Uint8Array, size: number): number;
  write(fd: number, from: Uint8Array, size: number): number;
  poll(fds: Uint32Array, count: number, milliseconds: number): number;
  pollOnThread(fds: Uint32Array, count: number, milliseconds: number): Promise<number>;
  fcntl(fd: number, command: number, value: number): number;
  eventfd(count: number, flags: number): number;
  open(path: Uint8Array, flags: number): number;
  dup3(from: number, to: number, flags: number): number;
  close(fd: number): number;
  _exit(status: number): never;
  __errno_location(): unknown;
}

const takes = (...parameters: string[]): object => ({ parameters, result: "i32" });

const libc = Deno.dlopen("libc.so.6", {
  read: takes("i32", "buffer", "usize"),
  write: takes("i32", "buffer", "usize"),
  poll: takes("buffer", "usize", "i32"),
  pollOnThread: { ...takes("buffer", "usize", "i32"), name: "poll", nonblocking: true },
  fcntl: takes("i32", "i32", "i32"),
  eventfd: takes("u32", "i32"),
  open: takes("buffer", "i32"),
  dup3: takes("i32", "i32", "i32"),
  close: takes("i32"),
  _exit: takes("i32"),
  __errno_location: { parameters: [], result: "pointer" },
}).symbols as Libc;

export const { core } = (Deno as unknown as Record<symbol, { core: Deno.Core }>)[Deno.internal];
export const root = Deno.cwd();

const errno = new Deno.UnsafePointerView(libc.__errno_location());
const alarm = libc.eventfd(0, O_CLOEXEC);
for (const fd of [CHANNEL, INIT]) libc.fcntl(fd, F_SETFD, FD_CLOEXEC);

/** Returns the count, or minus the errno. */
export function writeAll(fd: number, bytes: Uint8Array): number {
  for (let rest = bytes; rest.length;) {
    const count = libc.write(fd, rest, rest.length);
    const failure = count < 0 ? errno.getInt32() : 0;
    // A child process that shares a pipe may have made it nonblocking.
    if (failure === EAGAIN) libc.poll(Uint32Array.of(fd, POLLOUT), 1, -1);
    else if (!failure) rest = rest.subarray(count);
    else if (failure !== EINTR) return -failure;
  }
  return bytes.length;
}

/** If the other end has gone, there is nobody to answer, and the process ends. */
export function readExactly(fd: number, size: number): Uint8Array {
  const bytes = new Uint8Array(new ArrayBuffer(size));
  for (let rest = bytes; rest.length;) {
    const count = libc.read(fd, rest, rest.length);
    if (count > 0) rest = rest.subarray(count);
    else if (count === 0 || errno.getInt32() !== EINTR) libc._exit(1);
  }
  return bytes;
}

export function hasFrame(): boolean {
  return libc.poll(Uint32Array.of(CHANNEL, POLLIN), 1, 0) > 0;
}

/** Waits on another thread for a frame or for `stopWaiting`, and keeps the event loop going meanwhile. */
export async function waitForFrame(): Promise<void> {
  const fds = Uint32Array.of(CHANNEL, POLLIN, alarm, POLLIN);
  await libc.pollOnThread(fds, 2, -1);
  if (fds[3] >>> 16) readExactly(alarm, 8);
}

export function stopWaiting(): void {
  writeAll(alarm, Uint8Array.of(1, 0, 0, 0, 0, 0, 0, 0));
}

/** Closes the file but keeps its number taken, since Deno still thinks that it owns the descriptor. */
export function disable(fd: number): void {
  const nothing = libc.open(core.encode("/\0"), O_PATH | O_CLOEXEC);
  libc.dup3(nothing, fd, O_CLOEXEC);
  libc.close(nothing);
}

export function sayReady(): void {
  writeAll(INIT, core.encode("R"));
}

/** Returns once the init has given this sandbox the task's mounts. */
export function sayRerunEnded(): void {
  writeAll(INIT, core.encode("E"));
  readExactly(INIT, 1);
}

/** The init then kills the sandbox. */
export function sayFinished(): never {
  writeAll(INIT, core.encode("F"));
  for (;;) readExactly(INIT, 1);
}
