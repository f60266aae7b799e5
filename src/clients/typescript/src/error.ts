/** A message may quote a guest, and an uncaught error reaches a terminal. */
export function printable(text: string): string {
  return text.replace(/(?!\n)[\p{Cc}\p{Cf}]/gu, (c) => `\\u{${c.codePointAt(0)?.toString(16)}}`);
}

/** Why a call failed. Each code has a subclass, unless it is newer than this package. */
export class HutchError extends Error {
  /** Stable; for programs. */
  readonly code: string;
  /** Whether the same call may succeed later. */
  readonly retryable: boolean;

  constructor(code: string, message: string, retryable: boolean, options?: ErrorOptions) {
    super(printable(message), options);
    this.name = new.target.name;
    this.code = code;
    this.retryable = retryable;
  }
}

/** Passes on what the daemon says may not do what was meant. */
export function warn<T extends { warnings?: readonly string[] | undefined }>(result: T): T {
  for (const warning of result.warnings ?? []) {
    process.emitWarning(printable(warning), "HutchWarning");
  }
  return result;
}
