// The parts that results are made of. What a user or a model wrote is only ever added as text.

const MOST_COMPARED = 32; // the table grows with its square

export const byId = (id) => document.getElementById(id);

export const { element, showAttention } = globalThis; // from attention.js

export const note = (text) => element("p", { className: "note" }, text);

// A row is a name, a number and, unless it is that number, its bar's length from 0 to 1.
export function scoreTable(rows) {
  const row = ([name, score, value = score]) =>
    element(
      "tr",
      {},
      element("td", { className: "number" }, score.toFixed(3)),
      element("td", {}, element("meter", { value })),
      element("td", { dir: "auto" }, name),
    );
  return element("table", { className: "scores" }, ...rows.map(row));
}

// The text with its spans marked. Their offsets count code points.
export function markedText(text, spans) {
  const [characters, marked] = [[...text], element("span")];
  let end = 0;
  for (const span of spans) {
    const mark = element("mark", { title: span.score.toFixed(3) }, span.text, element("small", {}, span.label));
    marked.append(characters.slice(end, span.start).join(""), mark);
    end = span.end;
  }
  marked.append(characters.slice(end).join(""));
  return marked;
}

// Not every model's vectors have length 1.
function cosine(one, other) {
  const dot = (a, b) => a.reduce((sum, value, index) => sum + value * b[index], 0);
  return dot(one, other) / Math.sqrt(dot(one, one) * dot(other, other)) || 0;
}

export function similarityTable(texts, vectors) {
  const shown = vectors.slice(0, MOST_COMPARED);
  const cell = (similarity) => {
    const node = element("td", {}, similarity.toFixed(2));
    node.style.setProperty("--share", `${Math.max(0, similarity) * 55}%`);
    return node;
  };
  const row = (vector, index) => {
    const name = element("th", { scope: "row" }, `${index + 1}. `, element("bdi", {}, texts[index]));
    return element("tr", {}, name, ...shown.map((other) => cell(cosine(vector, other))));
  };
  const title = `Cosine similarity${shown.length < vectors.length ? ` of the first ${shown.length}` : ""}`;
  const numbers = shown.map((_, index) => element("th", { scope: "col" }, index + 1));
  const head = element("tr", { className: "readout" }, element("th", {}, title), ...numbers);
  return element("div", { className: "similarity", dir: "ltr" }, element("table", {}, head, ...shown.map(row)));
}

export function vectorList(vectors) {
  const line = (values) => element("p", {}, values.map((value) => value.toFixed(3)).join(" "));
  return element("details", { open: vectors.length === 1 }, element("summary", {}, "The numbers"), ...vectors.map(line));
}
