// Shows whether the server is there, and how full the chosen model's queue and cache are.
import { byId } from "./views.js";

const PATIENCE_MS = 5000; // a host that is cut off refuses nothing, and just never answers

async function read(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(PATIENCE_MS) });
  return { status: response.status, text: await response.text() };
}

function showGauges(metrics, model) {
  const lines = metrics.split("\n");
  const gauge = (name) => {
    const start = `octavo_${name}{model=${JSON.stringify(model)}} `;
    return Number(lines.find((line) => line.startsWith(start))?.slice(start.length) ?? 0);
  };
  const show = (id, value, max, text) => {
    Object.assign(byId(id), { max: max || 1, value });
    byId(`${id}-text`).textContent = max ? text : metrics && model ? "none" : "unknown";
  };
  const [used, size] = [gauge("kv_cache_used_bytes"), gauge("kv_cache_capacity_bytes")];
  const counts = `${gauge("requests_running")} running, ${gauge("requests_waiting")} waiting`;
  show("queue", gauge("queue_used_requests"), gauge("queue_capacity_requests"), counts);
  show("cache", used, size, `${(used / 2 ** 20).toFixed(1)} of ${(size / 2 ** 20).toFixed(0)} MiB`);
}

// A server that comes back may have other models, so `onReturn` is told.
export async function watchHealth(chosenName, onReturn) {
  for (let wasReady = true; ; ) {
    const [ready, metrics] = await Promise.all([read("ready"), read("metrics")]).catch(() => []);
    const [isReady, isWaiting] = [ready?.status === 200, ready?.status === 503];
    const [className, text] = isReady ? ["ready", "Ready"] : isWaiting ? ["", "Not ready"] : ["gone", "Offline"];
    if (byId("health").textContent !== text) byId("health").textContent = text; // a screen reader says each change
    Object.assign(byId("health"), { className, title: isWaiting ? ready.text : "" });
    byId("gone").hidden = isReady || isWaiting;
    showGauges(metrics?.status === 200 ? metrics.text : "", chosenName());
    if (isReady && !wasReady) onReturn();
    wasReady = isReady;
    await new Promise((resume) => setTimeout(resume, document.hidden ? 5000 : 500));
  }
}
