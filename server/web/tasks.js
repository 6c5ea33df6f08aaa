// What each task sends, and how it shows the reply.
import { ask, events } from "./calls.js";
import { addTurn, messages } from "./transcripts.js";
import { byId, element, markedText, note, scoreTable, showAttention, similarityTable, vectorList } from "./views.js";

export const fields = byId("work").elements;
const number = (field) => (field.value ? field.valueAsNumber : null);
const count = (amount, thing) => `${amount} ${thing}${amount === 1 ? "" : "s"}`;
const show = (...parts) => byId("answer").append(...parts);
const notesOn = ({ warnings = [] }) => warnings.map(({ message }) => note(message));

function linesOf(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  if (!lines.length) throw new Error("Write one text on each line.");
  return lines;
}

// What holds for a model and the form, of the things that some fields need.
export function facts({ any_pair_of = [], prompt_names = [], labels = [], tasks = [], kind } = {}) {
  const translator = tasks.includes("translate") && kind === "encoder-decoder";
  return {
    translator,
    translating: fields.task.value === "translate" || (translator && fields.translating.checked),
    pairs: any_pair_of.length > 0,
    directions: !any_pair_of.length,
    prompts: prompt_names.length > 0,
    entailment: labels.some((label) => /^entail/i.test(label)),
  };
}

function direction(model) {
  if (facts(model).pairs) return { source: fields.source.value, target: fields.target.value };
  return model.languages[fields.languages.selectedIndex];
}

// A `run` has the text, the model, and the signal that stops it.
async function post({ model, signal }, path, body) {
  const reply = await ask(path, { model: model.name, ...body }, signal);
  byId("notes").append(...notesOn(reply));
  return reply;
}

// An answer that did not reach its own end says so, in `notes`.
async function stream({ model, signal }, path, prompt, answer, notes) {
  const options = { max_tokens: number(fields.max_tokens), temperature: number(fields.temperature) };
  const body = { model: model.name, ...prompt, ...options, stream: true, stream_options: { include_usage: true } };
  let [isCut, tokens] = [false, 0];
  try {
    for await (const event of events(path, body, signal)) {
      notes.append(...notesOn(event));
      tokens = event.usage?.completion_tokens ?? tokens;
      for (const { text, delta, finish_reason } of event.choices) {
        if (text || delta?.content) answer.append(text || delta.content);
        isCut ||= finish_reason === "length";
      }
    }
  } catch (error) {
    if (answer.textContent) notes.append(note("This answer was stopped before its end."));
    throw error;
  }
  if (isCut) notes.append(note(`This answer was cut at its limit of ${count(tokens, "token")}.`));
  return count(tokens, "token");
}

async function chat(run) {
  const question = addTurn("user", run.text);
  const system = fields.system.value ? [{ role: "system", content: fields.system.value }] : [];
  const prompt = { messages: [...system, ...messages()] };
  const answer = addTurn("assistant");
  fields.text.value = "";
  try {
    return await stream(run, "v1/chat/completions", prompt, answer.firstChild, answer);
  } catch (error) {
    if (!answer.firstChild.textContent) {
      for (const turn of [question, answer]) turn.remove(); // turns must alternate
      fields.text.value ||= run.text;
    }
    throw error;
  }
}

async function translate(run) {
  const options = { max_tokens: number(fields.max_tokens) };
  const reply = await post(run, "api/translate", { text: run.text, ...direction(run.model), options });
  show(reply.text);
  return count(reply.output_tokens, "token");
}

const clock = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

async function transcribe({ model, signal }) {
  const form = new FormData();
  const given = { model: model.name, language: fields.spoken.value, prompt: fields.hint.value, stream: true };
  for (const [name, value] of Object.entries({ ...given, file: fields.recording.files[0] })) form.append(name, value);
  const table = element("table", { className: "scores" });
  show(table);
  for await (const event of events(`v1/audio/${fields.english.checked ? "translations" : "transcriptions"}`, form, signal)) {
    byId("notes").append(...notesOn(event));
    for (const { start, text } of event.segments) {
      const cells = [element("td", { className: "number" }, clock(start)), element("td", { dir: "auto" }, text.trim())];
      table.append(element("tr", {}, ...cells));
    }
  }
  if (!table.rows.length) byId("notes").append(note("No speech was found."));
  return count(table.rows.length, "segment");
}

async function score(run) {
  const inputs = [{ prompt: { text: run.text }, target: fields.scored.value || null }];
  const [{ logprob, token_ids, token_logprobs }] = (await post(run, "api/score", { inputs })).scores;
  const perplexity = token_ids.length ? `, perplexity ${Math.exp(-logprob / token_ids.length).toFixed(2)}` : "";
  show(
    element("p", { className: "readout" }, `Log-probability ${logprob.toFixed(3)}${perplexity}`),
    scoreTable(token_logprobs.map((each, index) => [`token ${token_ids[index]}`, each, Math.exp(each)])),
  );
  return count(token_ids.length, "token");
}

async function embed(run) {
  const texts = linesOf(run.text);
  const options = { prompt_name: fields.prompt_name.value || null, dimensions: number(fields.dimensions) };
  const vectors = (await post(run, "api/embed", { texts, ...options })).embeddings.map(({ values }) => values);
  const hint = element("p", { className: "readout" }, "Add a second line to see how similar the texts are.");
  show(texts.length > 1 ? similarityTable(texts, vectors) : hint, vectorList(vectors));
  return `${count(vectors.length, "vector")} of ${count(vectors[0].length, "number")}`;
}

async function rerank(run) {
  const documents = linesOf(run.text);
  const { results } = await post(run, "api/rerank", { query: fields.query.value, documents });
  show(scoreTable(results.map(({ index, score }) => [documents[index], score])));
}

async function classify(run) {
  const labels = fields.labels.value.split(",").map((label) => label.trim()).filter(Boolean);
  const own = { labels, hypothesis_template: fields.hypothesis_template.value || null, multi_label: fields.multi_label.checked };
  const inputs = [{ text: run.text, text_pair: fields.pair.value || null }];
  const reply = await post(run, "api/classify", { inputs, ...(facts(run.model).entailment && labels.length ? own : {}) });
  show(scoreTable(reply.classifications[0].labels.map(({ label, score }) => [label, score])));
}

async function fillMask(run) {
  const { fills } = await post(run, "api/fill_mask", { text: run.text });
  show(scoreTable(fills.map(({ text, score }) => [text, score])));
}

async function tag(run) {
  const [{ spans }] = (await post(run, "api/tag", { texts: [run.text] })).taggings;
  show(markedText(run.text, spans));
  return count(spans.length, "span");
}

async function answer(run) {
  const reply = await post(run, "api/answer", { context: run.text, question: fields.question.value });
  show(markedText(run.text, [reply.answer]));
}

async function attention(run) {
  const reply = facts(run.model).translating
    ? await post(run, "playground/attention", { text: run.text, ...direction(run.model) })
    : await post(run, "api/attention", { prompt: { text: run.text } });
  showAttention(byId("attention"), reply);
  return count(reply.maps.length, "map");
}

const generate = (run) => stream(run, "v1/completions", { prompt: run.text }, byId("answer"), byId("notes"));
const LINES = "The ferry leaves at noon.\nThe boat departs at twelve.\nThe museum has a new painting.";

// A model's main task is the first of these that it has: one that translates also generates, and a
// masked language model also embeds. `perform` may return a few words on its result.
export const TASKS = new Map([
  ["rerank", { perform: rerank, label: "Documents, one on each line", sample: LINES }],
  ["chat", { perform: chat, label: "Message", sample: "" }],
  ["translate", { perform: translate, sample: "She has read the old book." }],
  ["transcribe", { perform: transcribe }],
  ["fill_mask", { perform: fillMask, label: "Text, with [MASK] in the place of one word", sample: "Paris is in [MASK]." }],
  ["generate", { perform: generate, label: "Prompt", sample: "Once upon a time" }],
  ["embed", { perform: embed, label: "Texts, one on each line", sample: LINES }],
  ["classify", { perform: classify, sample: "A wonderful film." }],
  ["tag", { perform: tag, sample: "Ada flew from Oslo to Bergen." }],
  ["answer", { perform: answer, label: "Context", sample: "Ada flew to Bergen on Monday." }],
  ["score", { perform: score }],
  ["attention", { perform: attention }],
]);
