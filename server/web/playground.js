// The playground's form: which model and task are chosen, and one run at a time.
import { ask } from "./calls.js";
import { watchHealth } from "./health.js";
import { TASKS, facts, fields } from "./tasks.js";
import { clearTranscript, showTranscriptOf } from "./transcripts.js";
import { byId } from "./views.js";

const form = byId("work");
let models = [];
let shown = {}; // the model and the task that the form is laid out for
let running = { stop: new AbortController(), ended: Promise.resolve() };

const chosenModel = () => models.find(({ name }) => name === fields.model.value);
const fill = (select, names) => select.replaceChildren(...names.map((name) => new Option(name, name)));

function clearResult() {
  for (const id of ["answer", "notes", "attention", "status", "error"]) byId(id).replaceChildren();
}

// A run tidies up after itself, so the page changes only once it has ended.
async function interrupt() {
  running.stop.abort();
  await running.ended;
}

function showFields() {
  const holds = facts(chosenModel());
  for (const part of form.querySelectorAll("[data-tasks]")) {
    const [tasks, needs] = [part.dataset.tasks.split(" "), part.dataset.needs?.split(" ") ?? []];
    part.hidden = !tasks.includes(fields.task.value) || !needs.every((need) => holds[need]);
    // A value that is out of sight must not keep the form from being sent.
    for (const input of part.querySelectorAll("input")) input.disabled = part.hidden;
  }
}

function showTask() {
  const name = fields.task.value;
  const { label = "Text", sample } = TASKS.get(name) ?? {};
  const isUntouched = !fields.text.value || [...TASKS.values()].some((task) => task.sample === fields.text.value);
  if (isUntouched && sample !== undefined) fields.text.value = sample;
  if (name === "attention") fields.translating.checked = shown.task === "translate";
  fields.text.disabled = fields.text.parentElement.hidden = name === "transcribe";
  byId("text-label").textContent = label;
  fields.run.textContent = name === "chat" ? "Send" : "Run";
  fields.scored.placeholder = chosenModel()?.kind === "decoder-only" ? "optional: without it, the text is scored" : "";
  shown.task = name;
  showFields();
}

function showModel() {
  const model = chosenModel();
  const { name, family, kind, precision, device, tasks, languages, any_pair_of, prompt_names } = model;
  fill(fields.task, [...TASKS.keys()].filter((task) => tasks.includes(task)));
  for (const task of tasks.filter((each) => !TASKS.has(each))) {
    fields.task.append(Object.assign(new Option(`${task} (API only)`, task), { disabled: true }));
  }
  fill(fields.languages, languages.map(({ source, target }) => `${source || "any"} → ${target}`));
  for (const side of ["source", "target"]) {
    fill(fields[side], any_pair_of);
    fields[side].value = languages[0]?.[side];
  }
  fill(fields.prompt_name, prompt_names);
  fields.prompt_name.prepend(new Option("default", "", true, true));
  fill(fields.spoken, model.spoken_languages);
  fields.spoken.prepend(new Option("detect", "", true, true));
  byId("about").textContent = `${family} (${kind}), ${precision}\u00a0on\u00a0${device}`;
  showTranscriptOf(name);
  shown = { model };
  showTask();
}

// What was chosen stays, as long as its model is the same.
async function loadModels() {
  const chosen = fields.model.value;
  ({ models } = await ask("api/models"));
  fill(fields.model, models.map(({ name }) => name));
  if (models.some(({ name }) => name === chosen)) fields.model.value = chosen;
  if (models.length && JSON.stringify(chosenModel()) !== JSON.stringify(shown.model)) showModel();
}

async function reporting(work) {
  byId("error").textContent = "";
  try {
    await work();
  } catch (error) {
    if (error.name === "AbortError") byId("status").textContent = "Stopped";
    else [byId("status").textContent, byId("error").textContent] = ["", error.message];
  }
}

async function run(signal) {
  byId("status").textContent = "Running…";
  if (!models.length) await loadModels();
  const [task, started] = [TASKS.get(fields.task.value), performance.now()];
  if (!task) throw new Error("This page has no form for the model's tasks. The API has their routes.");
  const summary = (await task.perform({ text: fields.text.value, model: chosenModel(), signal })) ?? "Done";
  byId("status").textContent = `${summary} in ${((performance.now() - started) / 1000).toFixed(2)} s`;
}

const showBusy = (isBusy) => ([fields.run.disabled, fields.stop.disabled] = [isBusy, !isBusy]);
const afresh = (change) => () => interrupt().then(clearResult).then(change);

form.onsubmit = (event) => {
  event.preventDefault();
  const stop = new AbortController();
  clearResult();
  showBusy(true);
  running = { stop, ended: reporting(() => run(stop.signal)).then(() => showBusy(false)) };
};
fields.text.onkeydown = (event) => {
  const sends = event.ctrlKey || event.metaKey || (fields.task.value === "chat" && !event.shiftKey);
  if (event.key !== "Enter" || event.isComposing || !sends) return;
  event.preventDefault();
  fields.run.click(); // which does nothing while one runs
};
fields.stop.onclick = interrupt;
fields.clear.onclick = afresh(clearTranscript);
fields.model.onchange = afresh(showModel);
fields.task.onchange = afresh(showTask);
fields.translating.onchange = showFields;
byId("key").onchange = byId("key").onsubmit = (event) => {
  event.preventDefault();
  reporting(loadModels);
};

showFields();
reporting(loadModels).then(() => watchHealth(() => fields.model.value, () => reporting(loadModels)));
