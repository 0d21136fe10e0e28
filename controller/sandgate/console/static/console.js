// Keeps pages current. Every page also works without this file.
"use strict";

const REFRESH_MS = 3000;

async function load(address) {
  const response = await fetch(address, { headers: { "X-Refresh": "1" } });
  if (response.redirected) location.reload(); // the session has ended
  if (response.redirected || !response.ok) throw new Error(`HTTP ${response.status}`);
  return response.text();
}

async function loadPage(address) {
  return new DOMParser().parseFromString(await load(address), "text/html");
}

function repeat(step) {
  async function turn() {
    let failed = false;
    await step().catch(() => (failed = true));
    document.getElementById("offline").hidden = !failed;
    setTimeout(turn, document.hidden ? 5 * REFRESH_MS : REFRESH_MS);
  }
  setTimeout(turn, REFRESH_MS);
}

// Swaps only the parts that changed, and never one that someone is typing in.
async function refresh() {
  const fresh = await loadPage(location.href);
  document.title = fresh.title;
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    const inUse = [...part.querySelectorAll("input[type=text]")].some(
      (field) => field.value || field.form.contains(document.activeElement),
    );
    if (inUse || next.isEqualNode(part)) continue;
    const focused = part.contains(document.activeElement) && document.activeElement.href;
    part.replaceChildren(...next.childNodes);
    [...part.querySelectorAll("a")].find((anchor) => anchor.href === focused)?.focus();
  }
}

async function watch(element) {
  if ((await load(element.dataset.watch)) === element.dataset.seen) return;
  const form = document.getElementById("decision-form");
  if (!form) return location.reload();
  for (const button of form.querySelectorAll("button")) button.disabled = true;
  document.getElementById("moved").hidden = false;
}

if (document.querySelector("[data-live]")) repeat(refresh);
for (const element of document.querySelectorAll("[data-watch]")) repeat(() => watch(element));
for (const element of document.querySelectorAll("[data-load]")) {
  const link = element.firstElementChild;
  element.textContent = "Verifying the record…";
  loadPage(element.dataset.load).then(
    (page) => element.replaceWith(page.getElementById(element.id)),
    () => element.replaceChildren("The check did not finish. ", link),
  );
}

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});
