// Draws the reply of an Attention call. A token's text is only ever set as textContent.
// `octavo attention` copies this file and page.css into a page of its own, so it imports nothing.
"use strict";

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function heatmap({ rows, columns, weights }) {
  const canvas = element("canvas", { width: columns, height: rows });
  const image = new ImageData(columns, rows);
  // The square root keeps small weights visible.
  weights.forEach((weight, cell) => image.data.set([23, 87, 190, 255 * Math.sqrt(weight)], 4 * cell));
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function meanOf(maps) {
  const weights = new Float32Array(maps[0].weights.length);
  for (const map of maps) map.weights.forEach((weight, cell) => (weights[cell] += weight / maps.length));
  return { ...maps[0], weights };
}

// The names of a kind's rows and columns. A row of cross-attention is named by what it chose.
function axesOf(reply, kind) {
  const [source, target] = [reply.encoder_tokens, reply.decoder_tokens].map((tokens) =>
    tokens.map(({ text }) => text.replaceAll("\n", "↵").trim() || "·"),
  );
  if (kind === "cross") return [[...target.slice(1), "(end)"], source];
  return kind === "encoder" ? [source, source] : [target, target];
}

function labelledMap(map, [rowNames, columnNames]) {
  const names = (className, texts) =>
    element("div", { className }, ...texts.map((textContent) => element("span", { textContent })));
  const canvas = heatmap(map);
  const readout = element("p", { className: "readout", textContent: "Each row shows where one token looks." });
  canvas.style.width = `calc(${map.columns} * var(--cell))`;
  canvas.onpointerdown = canvas.onpointermove = ({ offsetX, offsetY }) => {
    const row = Math.floor((offsetY / canvas.clientHeight) * map.rows);
    const column = Math.floor((offsetX / canvas.clientWidth) * map.columns);
    if (!rowNames[row] || !columnNames[column]) return;
    const weight = map.weights[row * map.columns + column];
    readout.textContent = `${rowNames[row]} → ${columnNames[column]}: ${weight.toFixed(3)}`;
  };
  const parts = [element("span"), names("columns", columnNames), names("rows", rowNames), canvas];
  return [element("div", { className: "map" }, ...parts), readout];
}

function showAttention(container, reply) {
  const distinct = (maps, field) => [...new Set(maps.map((map) => map[field]))];
  const kinds = distinct(reply.maps, "kind");

  function draw(kind, layer = "mean", head = "mean") {
    const ofKind = reply.maps.filter((map) => map.kind === kind);
    const fits = (chosen, value) => chosen === "mean" || Number(chosen) === value;
    const shown = ofKind.filter((map) => fits(layer, map.layer) && fits(head, map.head));
    const menu = (name, values, value, onChoice) => {
      const select = element("select", { name }, ...values.map((each) => new Option(each)));
      Object.assign(select, { value, onchange: () => onChoice(select.value) });
      return element("label", {}, `${name} `, select);
    };
    const thumbnail = (map) =>
      element(
        "button",
        {
          type: "button",
          title: `layer ${map.layer}, head ${map.head}`,
          onclick: () => draw(kind, map.layer, map.head),
          ariaPressed: String(shown.length === 1 && shown[0] === map),
        },
        heatmap(map),
      );
    const heads = distinct(ofKind, "head");
    const overview = element("div", { className: "overview" }, ...ofKind.map(thumbnail));
    overview.style.gridTemplateColumns = `repeat(${heads.length}, max-content)`;
    container.replaceChildren(
      element(
        "p",
        { className: "menus" },
        menu("kind", kinds, kind, (chosen) => draw(chosen)),
        menu("layer", ["mean", ...distinct(ofKind, "layer")], layer, (chosen) => draw(kind, chosen, head)),
        menu("head", ["mean", ...heads], head, (chosen) => draw(kind, layer, chosen)),
      ),
      element(
        "div",
        { className: "views" },
        element("div", {}, ...labelledMap(meanOf(shown), axesOf(reply, kind))),
        element("div", {}, element("p", { className: "readout" }, "Layers down, heads across"), overview),
      ),
    );
  }

  draw(kinds.at(-1));
}
