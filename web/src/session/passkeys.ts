/** The three things that a passkey does here. The supervisor makes each challenge, and checks each answer. */
import { Problem, call } from "../api";
import type { Session } from "../shapes";

/** Why no passkey can work at this address, if so. */
export function obstacle(): Problem | undefined {
  if (/^([\d.]+|\[.*\])$/.test(location.hostname)) {
    return new Problem(
      `Passkeys need a host name, and this page is at ${location.hostname}.`,
      localAddress() ? null : "Open it by its name, over HTTPS.",
    );
  }
  if (!isSecureContext)
    return new Problem("Passkeys need HTTPS, or localhost.", "Put the supervisor behind a proxy with TLS.");
  if (!globalThis.PublicKeyCredential?.parseRequestOptionsFromJSON) {
    return new Problem("This browser lacks the passkey functions that the console needs.", "Use a newer one.");
  }
  return undefined;
}

/** This page at localhost, if it is at a loopback address. */
export function localAddress(): string | undefined {
  if (!["127.0.0.1", "[::1]"].includes(location.hostname)) return undefined;
  return Object.assign(new URL(location.href), { hostname: "localhost" }).href;
}

async function answerOf(asking: Promise<Credential | null>, outcome: string): Promise<unknown> {
  try {
    return ((await asking) as PublicKeyCredential).toJSON() as unknown;
  } catch (error) {
    const { name, message } = error as DOMException;
    if (name === "InvalidStateError")
      throw new Problem("This device's passkey is enrolled already.", "Go on without another.");
    if (name !== "NotAllowedError") throw new Problem(`${outcome}: ${message}`);
    throw new Problem(
      `${outcome}: the passkey was not used.`,
      "It was cancelled, timed out or is not on this device. Try again.",
    );
  }
}

const sign = (options: PublicKeyCredentialRequestOptionsJSON, outcome: string): Promise<unknown> =>
  answerOf(navigator.credentials.get({ publicKey: PublicKeyCredential.parseRequestOptionsFromJSON(options) }), outcome);

export async function enrol(): Promise<void> {
  const { options } = await call<{ options: PublicKeyCredentialCreationOptionsJSON }>("POST", "passkeys/challenge");
  const publicKey = PublicKeyCredential.parseCreationOptionsFromJSON(options);
  const credential = await answerOf(navigator.credentials.create({ publicKey }), "Nothing was enrolled");
  await call("POST", "passkeys", { credential });
}

type Challenge = { options: PublicKeyCredentialRequestOptionsJSON; good_until: number };

export async function signIn(): Promise<Session & { session: string }> {
  const { options } = await call<Challenge>("POST", "sign-in/challenge");
  return call("POST", "sign-in/passkey", { credential: await sign(options, "You are not signed in") });
}

/** `digest` is that of what the person was shown. */
export async function approve(id: string, digest: string): Promise<void> {
  const { options, good_until } = await call<Challenge>("POST", `approvals/${id}/challenge`, { digest });
  const credential = await sign(options, "Nothing was approved");
  await call("POST", `approvals/${id}/approve`, { digest, good_until, credential });
}
