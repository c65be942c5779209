// Choosing a job's data: a new upload, an earlier one, or a name that the server knows.

import { call, find, upload } from "./api.js";
import { byId, option, own, say } from "./dom.js";
import { change, draft } from "./draft.js";
import { listOf, size, uploadId, when } from "./wording.js";

let onChosen = () => {};
let sending = null;

export function setUpSource(callback) {
  onChosen = callback;
  byId("upload").onchange = ({ target }) => {
    send(target.files[0]);
    target.value = "";
  };
  // On a slow line, a file may have been chosen while the form was still on its way.
  queueMicrotask(() => byId("upload").onchange({ target: byId("upload") }));
  const [form, card] = [byId("new"), byId("source")];
  form.ondragover = (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    card.classList.add("over");
  };
  form.ondragleave = () => card.classList.remove("over");
  form.ondrop = (event) => {
    card.classList.remove("over");
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    send(event.dataTransfer.files[0]);
  };
  byId("clear-source").onclick = () => choose(null);
  byId("other-data").ontoggle = ({ target }) => target.open && listEarlier();
  byId("earlier").onchange = ({ target }) => {
    if (target.value) choose({ name: target.selectedOptions[0].dataset.name, value: target.value });
  };
  byId("named").onchange = takeName;
  byId("named").onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    takeName();
  };
}

function takeName() {
  const name = byId("named").value.trim();
  if (name) choose({ name, value: name });
}

export function choose(source) {
  stopSending();
  byId("earlier").value = byId("named").value = "";
  change({ source });
  onChosen();
}

export function stopSending() {
  sending?.stop.abort();
  sending = null;
}

function send(file) {
  if (!file) return;
  stopSending();
  const stop = new AbortController();
  const onProgress = (share) => (byId("upload-progress").value = share);
  const done = upload(file, onProgress, stop.signal)
    .then((value) => ({ value }), (error) => ({ problem: `It was not uploaded. ${error.message}` }))
    .then((outcome) => stop.signal.aborted || choose({ name: file.name, ...outcome }));
  sending = { stop, done };
  onProgress(0);
  change({ source: { name: file.name } });
  onChosen();
}

/** Resolve once no upload is under way. */
export async function uploaded() {
  while (sending) await sending.done;
}

/** Return why the chosen data cannot be used, if they cannot. */
export function sourceProblem() {
  if (!draft.source || draft.source.value || sending) return null;
  return `${draft.source.problem ?? "Its upload was interrupted."} Choose the file again.`;
}

/** Notice if the chosen upload has been deleted meanwhile. */
export async function checkSource() {
  const { source } = draft;
  for (const id of listOf(source?.value).map(uploadId).filter(Boolean)) {
    const isGone = await find(`/v1/files/${id}`).then((found) => !found, () => false);
    if (isGone && draft.source === source) choose({ name: source.name, problem: "It has been deleted from the service." });
  }
}

async function listEarlier() {
  const { files } = await call("/v1/files").catch(() => ({ files: [] }));
  const options = files.map((file) => {
    const node = option(`file:${file.id}/${file.name}`, `${file.name} (${size(file.bytes)}, ${when(file.created)})`);
    node.dataset.name = file.name;
    return node;
  });
  byId("earlier").replaceChildren(option("", files.length ? "Choose…" : "There is none"), ...options);
}

/** Say which data the job will use, in the card and beside the Run button. */
export function drawSource(form, { preview, isReading }) {
  const { source } = draft;
  const problem = sourceProblem();
  const facts = sending ? "Uploading…" : isReading ? "Reading…" : preview?.summary;
  const hint = "Drop a table (CSV, Excel, Parquet, JSON Lines), a CoNLL-U treebank or an .npz file here.";
  byId("source").dataset.state = problem ? "broken" : source ? "chosen" : "empty";
  say("source-name", source ? own(source.name) : form.needs_data ? "No data chosen yet" : "Built-in example data");
  say("source-facts", problem ?? (source ? facts : [facts && `${facts}. `, hint]));
  say("choose-label", source ? "Change file" : "Choose a file");
  byId("clear-source").hidden = !source;
  byId("upload-progress").hidden = !sending;
  if (source) say("run-data", problem ? "Cannot use " : "on ", own(source.name));
  else say("run-data", form.needs_data ? "No data chosen yet" : "on the built-in example data");
}
