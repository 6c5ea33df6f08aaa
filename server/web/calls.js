// Calls to the server. The key is read from its field each time, and is stored nowhere.
import { byId } from "./views.js";

// A browser tells of a network's failure with a TypeError, in words of its own.
const failing = (message) => (error) => {
  throw error instanceof TypeError ? new Error(message) : error;
};
const HUNG_UP = "The server hung up before the answer was complete.";

// Without a body it is a GET.
async function call(path, body, signal) {
  const key = byId("key").elements.key.value.trim();
  const isForm = body instanceof FormData; // whose type the browser writes, with its boundary
  const headers = { ...(!isForm && { "Content-Type": "application/json" }), ...(key && { Authorization: `Bearer ${key}` }) };
  if (/[^ -~]/.test(key)) throw new Error("The API key has a character that no key has.");
  const request = { headers, signal, ...(body && { method: "POST", body: isForm ? body : JSON.stringify(body) }) };
  const response = await fetch(path, request).catch(failing("The server does not answer."));
  if (response.ok) return response;
  if (response.status === 401) byId("key").hidden = false;
  const problem = await response.json().catch(() => null); // a proxy's, or a starting server's, is not JSON
  throw new Error(problem?.error?.message ?? `The server answered ${response.status} ${response.statusText}.`);
}

export const ask = async (...request) => (await call(...request)).json().catch(failing(HUNG_UP));

export async function* events(...request) {
  const reader = (await call(...request)).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read().catch(failing(HUNG_UP));
    if (done) throw new Error(HUNG_UP);
    const parts = (rest + value).split("\n\n");
    rest = parts.pop();
    for (const data of parts.map((part) => part.slice("data: ".length))) {
      if (data === "[DONE]") return;
      const event = JSON.parse(data);
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}
