// The playground. What a user or a model wrote is only ever added as text.
"use strict";

const form = document.querySelector("form");
const fields = form.elements;
const byId = (id) => document.getElementById(id);
let models = [];
let running = new AbortController();

async function call(path, body) {
  const headers = { "Content-Type": "application/json" };
  if (fields.key.value) headers.Authorization = `Bearer ${fields.key.value}`;
  const post = { method: "POST", body: JSON.stringify({ model: fields.model.value, ...body }), signal: running.signal };
  const response = await fetch(path, { headers, ...(body && post) });
  if (response.status === 401) byId("key").hidden = false;
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

const ask = async (task, body) => (await call(`api/${task}`, body)).json();

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The server hung up.");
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

const number = (field) => (field.value ? field.valueAsNumber : null);
const showScores = (rows, name) => byId("answer").append(rows.map((each) => `${each.score.toFixed(3)}  ${each[name]}`).join("\n"));

async function stream(path, prompt) {
  const options = { max_tokens: number(fields.max_tokens), temperature: number(fields.temperature) };
  const response = await call(path, { ...prompt, ...options, stream: true, stream_options: { include_usage: true } });
  for await (const { choices, usage } of events(response)) {
    if (usage) return `${usage.completion_tokens} tokens`;
    byId("answer").append(choices[0].text ?? choices[0].delta.content);
  }
}

// The text with its spans marked. Their offsets count code points.
function showSpans(text, spans) {
  const characters = [...text];
  let end = 0;
  for (const span of spans) {
    const mark = element("mark", { title: span.score.toFixed(3) }, span.text, element("small", {}, span.label));
    byId("answer").append(characters.slice(end, span.start).join(""), mark);
    end = span.end;
  }
  byId("answer").append(characters.slice(end).join(""));
}

// Each shows its result, and may return a few words on it.
const TASKS = {
  generate: (text) => stream("v1/completions", { prompt: text }),
  chat: (content) => stream("v1/chat/completions", { messages: [{ role: "user", content }] }),
  async translate(text) {
    const pair = { source: fields.source.value, target: fields.target.value };
    const direction = offers().pairs ? pair : chosenModel().languages[fields.languages.selectedIndex];
    const reply = await ask("translate", { text, ...direction });
    byId("answer").append(reply.text);
    return `${reply.output_tokens} tokens`;
  },
  async embed(text) {
    const options = { prompt_name: fields.prompt_name.value || null, dimensions: number(fields.dimensions) };
    const { values } = (await ask("embed", { texts: [text], ...options })).embeddings[0];
    byId("answer").append(values.map((value) => value.toFixed(3)).join(" "));
    return `${values.length} numbers`;
  },
  async classify(text) {
    const labels = fields.labels.value.split(",").map((label) => label.trim()).filter(Boolean);
    const own = { labels, hypothesis_template: fields.hypothesis_template.value || null, multi_label: fields.multi_label.checked };
    const inputs = [{ text, text_pair: fields.pair.value || null }];
    const reply = await ask("classify", { inputs, ...(offers().entailment && labels.length ? own : {}) });
    showScores(reply.classifications[0].labels, "label");
  },
  async fill_mask(text) {
    showScores((await ask("fill_mask", { text })).fills, "text");
  },
  async tag(text) {
    showSpans(text, (await ask("tag", { texts: [text] })).taggings[0].spans);
  },
  async answer(context) {
    showSpans(context, [(await ask("answer", { context, question: fields.question.value })).answer]);
  },
  async attention(text) {
    const reply = await ask("attention", { prompt: { text } });
    showAttention(byId("attention"), reply);
    return `${reply.maps.length} maps`;
  },
};

const chosenModel = () => models[fields.model.selectedIndex];
const fill = (select, names) => select.replaceChildren(...names.map((name) => new Option(name, name)));

// What the chosen model has, of the things that some fields are for.
function offers() {
  const { any_pair_of = [], prompt_names = [], labels = [] } = chosenModel() ?? {};
  return {
    pairs: any_pair_of.length > 0,
    directions: !any_pair_of.length,
    prompts: prompt_names.length > 0,
    entailment: labels.some((label) => /^entail/i.test(label)),
  };
}

function showTask() {
  for (const part of form.querySelectorAll("[data-tasks]")) {
    const { tasks, needs } = part.dataset;
    part.hidden = !tasks.split(" ").includes(fields.task.value) || Boolean(needs && !offers()[needs]);
  }
}

function showModel() {
  const { tasks, languages, any_pair_of, prompt_names } = chosenModel();
  fill(fields.task, tasks);
  fill(fields.languages, languages.map(({ source, target }) => `${source || "any"} → ${target}`));
  for (const side of ["source", "target"]) {
    fill(fields[side], any_pair_of);
    fields[side].value = languages[0]?.[side];
  }
  fill(fields.prompt_name, prompt_names);
  fields.prompt_name.prepend(new Option("default", "", true, true));
  showTask();
}

async function reporting(work) {
  byId("error").textContent = "";
  try {
    await work();
  } catch (error) {
    if (error.name !== "AbortError") byId("error").textContent = error.message;
  }
}

async function loadModels() {
  ({ models } = await (await call("api/models")).json());
  fill(fields.model, models.map(({ name }) => name));
  showModel();
}

async function run() {
  for (const id of ["answer", "attention", "status"]) byId(id).replaceChildren();
  if (!models.length) await loadModels();
  const started = performance.now();
  const summary = (await TASKS[fields.task.value](fields.text.value)) ?? "Done";
  byId("status").textContent = `${summary} in ${((performance.now() - started) / 1000).toFixed(2)} s`;
}

async function watchGauges() {
  const lines = await fetch("metrics").then((reply) => reply.text(), () => "");
  const read = (name) => {
    const start = `octavo_${name}{model=${JSON.stringify(fields.model.value)}} `;
    return Number(lines.split("\n").find((line) => line.startsWith(start))?.slice(start.length) ?? 0);
  };
  const show = (id, value, max, text) => {
    Object.assign(byId(id), { max: max || 1, value });
    byId(`${id}-text`).textContent = max ? text : "none";
  };
  const [used, size] = [read("kv_cache_used_bytes"), read("kv_cache_capacity_bytes")];
  const counts = `${read("requests_running")} running, ${read("requests_waiting")} waiting`;
  show("queue", read("queue_used_requests"), read("queue_capacity_requests"), counts);
  show("cache", used, size, `${(used / 2 ** 20).toFixed(1)} of ${(size / 2 ** 20).toFixed(0)} MiB`);
  setTimeout(watchGauges, document.hidden ? 5000 : 500);
}

form.onsubmit = async (event) => {
  event.preventDefault();
  running = new AbortController();
  [fields.run.disabled, fields.stop.disabled] = [true, false];
  await reporting(run);
  [fields.run.disabled, fields.stop.disabled] = [false, true];
};
fields.stop.onclick = () => running.abort();
fields.model.onchange = showModel;
fields.task.onchange = showTask;
fields.key.onchange = () => reporting(loadModels);
showTask();
reporting(loadModels).then(watchGauges);
