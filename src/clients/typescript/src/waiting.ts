// Sockets here never keep the program alive. Only a caller who is waiting for something does.

export interface CallOptions {
  /** Aborting rejects the call at once with the signal's reason, and has the daemon cancel it. */
  signal?: AbortSignal | undefined;
}

let anchor: NodeJS.Timeout | undefined;
let waiters = 0;

/** Keeps the program alive until `work` settles or `signal` aborts. */
export async function waitFor<T>(work: Promise<T>, signal?: AbortSignal): Promise<T> {
  let onAbort = ignore;

  if (waiters++ === 0) (anchor ??= setInterval(ignore, 2 ** 30)).ref();
  try {
    if (!signal) return await work;
    return await new Promise<T>((resolve, reject) => {
      onAbort = () => reject(signal.reason as Error);
      work.then(resolve, reject);
      if (signal.aborted) onAbort();
      signal.addEventListener("abort", onAbort);
    });
  } finally {
    signal?.removeEventListener("abort", onAbort);
    if (--waiters === 0) anchor?.unref();
  }
}

export function ignore(): void {}

/** Wakes everyone who waits for some state to change. They then look at it again. */
export class Bell {
  #next: Promise<void> | undefined;
  #wake = ignore;

  next(): Promise<void> {
    return (this.#next ??= new Promise((resolve) => (this.#wake = resolve)));
  }

  ring(): void {
    this.#next = undefined;
    this.#wake();
  }
}
