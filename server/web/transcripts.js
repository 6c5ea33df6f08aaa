// Each model's conversation. What is on the page is what the next call sends.
import { byId, element } from "./views.js";

const log = byId("transcript");
const kept = new Map(); // the turns of the models that are not chosen
let owner;

export function showTranscriptOf(model) {
  kept.set(owner, [...log.children]);
  owner = model;
  log.replaceChildren(...(kept.get(model) ?? []));
}

export const clearTranscript = () => log.replaceChildren();

export const messages = () =>
  [...log.children].map((turn) => ({ role: turn.classList[1], content: turn.firstChild.textContent }));

// Its first child has what was said. Notes on that may follow.
export function addTurn(role, content = "") {
  const turn = element("div", { className: `turn ${role}`, dir: "auto" }, element("span", {}, content));
  log.append(turn);
  log.scrollTop = log.scrollHeight;
  return turn;
}

// The end stays in view as an answer grows, unless the reader has scrolled back.
let lastHeight = 0;
new MutationObserver(() => {
  if (log.scrollTop + log.clientHeight >= lastHeight - 8) log.scrollTop = log.scrollHeight;
  lastHeight = log.scrollHeight;
}).observe(log, { childList: true, subtree: true });
