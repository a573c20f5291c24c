/** Node's inspect() reads `Atomics` as it loads, which QuickJS lacks without threads. util.ts takes this away again. */
Object.assign(globalThis, { Atomics: {} });

export {};
