"use strict";

const report = JSON.parse(document.getElementById("data").textContent);

// Strings among the children become text nodes, which is the only way that log text gets in.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

const storageKey = `provgraph-verdicts-${report.key}`;
const verdicts = new Map(withStorage((storage) => JSON.parse(storage.getItem(storageKey))));
const downloadButton = document.getElementById("download");
const idsOfButtons = new WeakMap();

// A browser may refuse storage to local files; verdicts then last until the page is closed.
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

// Adds buttons that give a verdict on all of `ids`, or take it back.
function addVerdictButtons(holder, ids) {
  for (const label of ["attack", "benign"]) {
    const button = element("button", label, label);
    button.addEventListener("click", (event) => {
      event.stopPropagation();
      const undo = ids.every((id) => verdicts.get(id) === label);
      for (const id of ids) undo ? verdicts.delete(id) : verdicts.set(id, label);
      withStorage((storage) => storage.setItem(storageKey, JSON.stringify([...verdicts])));
      showVerdicts();
    });
    holder.append(button);
  }
  idsOfButtons.set(holder, ids);
  return holder;
}

function showVerdicts() {
  for (const holder of document.querySelectorAll(".verdict")) {
    for (const button of holder.children) {
      const given = idsOfButtons.get(holder).every((id) => verdicts.get(id) === button.className);
      button.setAttribute("aria-pressed", given);
    }
  }
  downloadButton.disabled = verdicts.size === 0;
  downloadButton.textContent = `Download verdicts${verdicts.size ? ` (${verdicts.size})` : ""}`;
}

// Ids from view tables are free text. The apostrophe stops a spreadsheet from running one.
function csvCell(text) {
  const safe = /^'*\s*[=+@-]/.test(text) ? `'${text}` : text;
  return /[",;\t\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

downloadButton.addEventListener("click", () => {
  const lines = [...verdicts].map(([id, label]) => `${csvCell(id)},${label}\n`);
  const link = element("a");
  link.href = URL.createObjectURL(new Blob(["id,label\n", ...lines], { type: "text/csv" }));
  link.download = "verdicts.csv";
  link.click();
});
