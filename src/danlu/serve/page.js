// Names and errors come from models and their users, so they only ever enter the page as text.
const $ = (id) => document.getElementById(id);
const LONGEST_ANSWER = 20000;
let modelPath, inputs;

async function ask(path, body) {
  const headers = $("token").value ? { Authorization: `Bearer ${$("token").value}` } : {};
  const response = await fetch(path, { method: body === undefined ? "GET" : "POST", headers, body });
  if (response.status === 401) $("login").hidden = false;
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

async function showingErrors(action) {
  $("error").textContent = "";
  try {
    await action();
  } catch (error) {
    $("error").textContent = error.message;
  }
}

function fill(table, rows) {
  table.replaceChildren();
  for (const cells of rows) {
    const row = table.insertRow();
    for (const cell of cells) row.insertCell().append(cell);
  }
}

async function connect() {
  const [{ name, takes_images }] = await (await ask("v2/repository/index", "")).json();
  modelPath = `v2/models/${encodeURIComponent(name)}`;
  const model = await (await ask(modelPath)).json();
  const rows = (kind, ports) => ports.map((port) => [kind, port.name, port.datatype, `[${port.shape.join(", ")}]`]);
  fill($("ports"), [...rows("input", model.inputs), ...rows("output", model.outputs)]);
  inputs = model.inputs;
  document.title = $("name").textContent = name;
  $("login").hidden = true;
  $("pictures").hidden = !takes_images;
  $("tensors").hidden = false;
  $("tensors").open = !takes_images;
}

function exampleRequest() {
  const tensors = inputs.map(({ name, datatype, shape: declared }) => {
    const shape = declared.map(Math.abs);
    return { name, datatype, shape, data: Array(shape.reduce((a, b) => a * b, 1)).fill(datatype === "BOOL" ? false : 0) };
  });
  return JSON.stringify({ inputs: tensors }).replaceAll(",", ", ");
}

async function classify(file) {
  if (!file) return;
  fill($("predictions"), []);
  URL.revokeObjectURL($("preview").src);
  $("preview").src = URL.createObjectURL(file);
  const { predictions } = await (await ask(`${modelPath}/classify`, file)).json();
  const bar = (value) => Object.assign(document.createElement("meter"), { value });
  const row = ({ label, probability }) => [label, bar(probability), `${(100 * probability).toFixed(1)}%`];
  fill($("predictions"), predictions.map(row));
}

async function send() {
  $("response").textContent = "";
  const text = await (await ask(`${modelPath}/infer`, $("request").value)).text();
  $("response").textContent = text.length > LONGEST_ANSWER ? `${text.slice(0, LONGEST_ANSWER)} …` : text;
}

$("login").onsubmit = (event) => {
  event.preventDefault();
  showingErrors(connect);
};
$("drop").ondragover = (event) => event.preventDefault();
$("drop").ondrop = (event) => {
  event.preventDefault();
  showingErrors(() => classify(event.dataTransfer.files[0]));
};
$("file").onchange = () => showingErrors(() => classify($("file").files[0]));
$("preview").onload = $("preview").onerror = (event) => ($("preview").hidden = event.type === "error");
$("tensors").ontoggle = () => ($("request").value ||= exampleRequest());
$("send").onclick = () => showingErrors(send);
showingErrors(connect);
