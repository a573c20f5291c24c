/** The descriptors that the sandbox inherits. Deno has no way to use them but through the C library. */
export const CHANNEL = 6;
const INIT = 7;

const SIGINT = 2;
const SIZE_OF_SIGACTION = 152;
const EINTR = 4;
const EAGAIN = 11;
const POLLIN = 1;
const POLLOUT = 4;
const O_RDWR = 2;
const O_NONBLOCK = 0o4000;
const O_CLOEXEC = 0o2000000;
const O_PATH = 0o10000000;
const O_TMPFILE = Deno.build.arch === "aarch64" ? 0o20040000 : 0o20200000;
const MFD_CLOEXEC = 1;

interface Libc {
  read(fd: number, into: Uint8Array, size: number): number;
  write(fd: number, from: Uint8Array, size: number): number;
  poll(fds: Uint32Array, count: number, milliseconds: number): number;
  pollOnThread(fds: Uint32Array, count: number, milliseconds: number): Promise<number>;
  getrandom(into: Uint8Array, size: number, flags: number): number;
  eventfd(count: number, flags: number): number;
  open(path: Uint8Array, flags: number): number;
  dup3(from: number, to: number, flags: number): number;
  close(fd: number): number;
  unsetenv(name: Uint8Array): number;
  _exit(status: number): never;
  __errno_location(): unknown;
}

/** What only a live sandbox needs. */
interface LiveLibc {
  sigaction(signal: number, wanted: Uint8Array | null, previous: Uint8Array | null): number;
  memfd_create(name: Uint8Array, flags: number): number;
  open(path: Uint8Array, flags: number, mode: number): number;
  lseek(fd: number, offset: number, whence: number): number;
}

const takes = (...parameters: string[]): object => ({ parameters, result: "i32" });

const libc = Deno.dlopen("libc.so.6", {
  read: takes("i32", "buffer", "usize"),
  write: takes("i32", "buffer", "usize"),
  poll: takes("buffer", "usize", "i32"),
  pollOnThread: { ...takes("buffer", "usize", "i32"), name: "poll", nonblocking: true },
  getrandom: takes("buffer", "usize", "u32"),
  eventfd: takes("u32", "i32"),
  open: takes("buffer", "i32"),
  dup3: takes("i32", "i32", "i32"),
  close: takes("i32"),
  unsetenv: takes("buffer"),
  _exit: takes("i32"),
  __errno_location: { parameters: [], result: "pointer" },
}).symbols as Libc;

let loaded: LiveLibc | undefined;

/** Binding a function takes time, which a run need not spend. */
const liveLibc = (): LiveLibc =>
  (loaded ??= Deno.dlopen("libc.so.6", {
    sigaction: takes("i32", "buffer", "buffer"),
    memfd_create: takes("buffer", "u32"),
    open: takes("buffer", "i32", "u32"),
    lseek: takes("i32", "isize", "i32"),
  }).symbols as LiveLibc);

export const { core } = (Deno as unknown as Record<symbol, { core: Deno.Core }>)[Deno.internal];

// With no TZ and no /etc/localtime, ICU would open every zone's file before it chose UTC. Deleting TZ through Deno
// would have it choose again.
Deno.env.set("TZ", "UTC");
libc.unsetenv(core.encode("TZ\0"));

/** In a virtual machine, which is saved while this waits for its code. */
export const isFrozen = Deno.env.get("CLOCHE_FROZEN") !== undefined;

/** Leaves Deno no subprocess, FFI or remote import. What the runner has bound already goes on working. */
export function giveUpPowers(): void {
  Deno.env.delete("CLOCHE_FROZEN");
  liveLibc();
  for (const name of ["run", "ffi", "import"]) Deno.permissions.revokeSync({ name });
}

/** A run in a machine has sockets only if it has hosts, and so an authority to trust. Says whether they have gone. */
export function giveUpIdleSockets(): boolean {
  const areIdle = isFrozen && Deno.env.get("DENO_CERT") === undefined;
  if (areIdle) Deno.permissions.revokeSync({ name: "net" });
  return areIdle;
}

const errno = new Deno.UnsafePointerView(libc.__errno_location());
const alarm = libc.eventfd(0, O_CLOEXEC | O_NONBLOCK);

/** From the kernel. A first draw would seed Deno's own generator, which each fork or clone would then repeat. */
export function randomBytes(count: number): Uint8Array {
  const bytes = new Uint8Array(count);
  if (libc.getrandom(bytes, count, 0) !== count) libc._exit(1);
  return bytes;
}

/** Returns the count, or minus the errno. */
export function writeAll(fd: number, bytes: Uint8Array, size = bytes.length): number {
  for (let done = 0; done < size;) {
    const count = libc.write(fd, done ? bytes.subarray(done) : bytes, size - done);
    const failure = count < 0 ? errno.getInt32() : 0;
    // A child process that shares a pipe may have made it nonblocking.
    if (failure === EAGAIN) libc.poll(Uint32Array.of(fd, POLLOUT), 1, -1);
    else if (!failure) done += count;
    else if (failure !== EINTR) return -failure;
  }
  return size;
}

const encoder = new TextEncoder();
const encodeInto = encoder.encodeInto.bind(encoder);
const scratch = new Uint8Array(new ArrayBuffer(12288));

/** A new buffer for each line would cost more than writing it. */
export function writeText(fd: number, text: string): number {
  const { read, written } = text.length < scratch.length ? encodeInto(text, scratch) : { read: 0, written: 0 };
  return read === text.length ? writeAll(fd, scratch, written) : writeAll(fd, core.encode(text));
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
  if (fds[3] >>> 16) libc.read(alarm, new Uint8Array(8), 8);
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

/** The number of the newest of Deno's asynchronous operations. */
export function lastOperation(): number {
  for (;;) {
    // One that is over before Deno has looked gets no number.
    const id: unknown = Reflect.get(libc.pollOnThread(new Uint32Array(2), 0, 1), core.promiseIdSymbol);
    if (typeof id === "number") return id;
  }
}

/** Makes descriptor 0 a new file with these contents. */
export function replaceInput(bytes: Uint8Array): void {
  let fd = liveLibc().memfd_create(core.encode("stdin\0"), MFD_CLOEXEC);
  // A sandbox whose memory is only sampled may not make one.
  if (fd < 0) fd = liveLibc().open(core.encode("/dev/shm\0"), O_TMPFILE | O_RDWR | O_CLOEXEC, 0o600);
  const isMade = fd >= 0 && writeAll(fd, bytes) >= 0 && liveLibc().lseek(fd, 0, 0) === 0 && libc.dup3(fd, 0, 0) === 0;
  if (fd >= 0) libc.close(fd);
  if (!isMade) throw Object.assign(new Error("there is no room for the standard input"), { code: "ENOSPC" });
}

/** Has SIGINT ignored, and returns a function that brings its handler back. */
export function ignoreInterrupts(): () => void {
  const [ignore, previous] = [new Uint8Array(SIZE_OF_SIGACTION), new Uint8Array(SIZE_OF_SIGACTION)];
  // The handler comes first, and SIG_IGN is 1.
  ignore[0] = 1;
  liveLibc().sigaction(SIGINT, ignore, previous);
  return () => void liveLibc().sigaction(SIGINT, previous, null);
}

export function sayReady(): void {
  writeAll(INIT, core.encode("R"));
}

/** Returns once the init has given this sandbox the task's mounts. */
export function sayRerunEnded(): void {
  writeAll(INIT, core.encode("E"));
  readExactly(INIT, 1);
}

/** The init then pauses the sandbox. */
export function sayCallEnded(): void {
  writeAll(INIT, core.encode("F"));
}

/** The init then kills the sandbox. */
export function sayFinished(): never {
  sayCallEnded();
  for (;;) readExactly(INIT, 1);
}
