// Requests to the node. Each carries the page's token, and each failure becomes a RequestError.

const TOKEN = document.querySelector('meta[name="token"]').content;
const TIMEOUT_MS = 60_000;

export class RequestError extends Error {
  /** `status` is 0 where the node did not answer. `kind` names a refusal that the page reacts to. */
  constructor(message, status, kind = null) {
    super(message);
    this.status = status;
    this.kind = kind;
  }

  /** Whether the node was out of reach, by our own or a proxy's account. */
  get mayPass() {
    return this.status === 0 || this.status > 500;
  }
}

async function request(url, options, read) {
  const headers = { "X-Page-Token": TOKEN, "Content-Type": "application/json" };
  let response;
  try {
    response = await fetch(url, { ...options, headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (response.ok) return await read(response);
  } catch {
    throw new RequestError("The node does not answer.", 0);
  }
  // A proxy in front of the node answers in its own form.
  const refusal = await response.json().catch(() => ({ message: "The node does not answer." }));
  throw new RequestError(refusal.message, response.status, refusal.kind);
}

export function getJson(url) {
  return request(url, {}, (response) => response.json());
}

export function getBytes(url) {
  return request(url, {}, (response) => response.arrayBuffer());
}

export function sendJson(method, url, body) {
  return request(url, { method, body: JSON.stringify(body) }, (response) => response.json());
}

/** On a page without logins, the name that the reader has typed. The browser remembers the last one. */
export function reviewerName() {
  return document.getElementById("reviewer")?.value ?? localStorage.getItem("reviewer") ?? "";
}

export function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** Runs `step` again and again while the page is in view. `interval` gives the next wait in milliseconds. */
export function keepPolling(step, interval) {
  let wake = () => {};
  document.addEventListener("visibilitychange", () => wake());
  (async () => {
    for (;;) {
      await Promise.race([pause(interval()), new Promise((resolve) => (wake = resolve))]);
      if (!document.hidden) await step();
    }
  })();
  return () => wake();
}
