// Keeps the page up to date, says how old it is, and says when it has lost touch.
// Without this, the page works all the same and the browser reloads it.
"use strict";

const INTERVAL_MS = 5000;
const TIMEOUT_MS = 15000;
// A page that is slow to make is asked for so much less often.
const REST_PER_WORK = 20;
// Older than this, a page must not pass for current, whatever the cause.
const STALE_MS = 90000;
const LONGEST_REST_MS = 60000;

const main = document.querySelector("main");
const age = document.getElementById("age");
const lost = document.getElementById("lost");

// What the server last sent for each part, since a reader changes parts by opening or typing.
let sent = [...main.children].map((part) => part.outerHTML);
let title = document.title;
let updatedAt = Date.now();
let dueAt = updatedAt + INTERVAL_MS;
let failure = null;
let isFetching = false;

function roughly(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  if (seconds < 60) return `${seconds}s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes}m` : `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function showAge() {
  const elapsed = Date.now() - updatedAt;
  const reason = failure ?? (elapsed > STALE_MS ? "this page has not been updated" : null);
  const time = new Date(updatedAt).toISOString().slice(0, 19);
  setText(age, `Updated ${roughly(elapsed)} ago.`);
  setText(lost, reason ? `Lost touch: ${reason}. What is shown is from ${time}Z, and may be wrong by now.` : "");
  lost.hidden = !reason;
  main.classList.toggle("stale", Boolean(reason));
  document.title = reason ? `Lost touch · ${title}` : title;
}

// Keeps what the reader has opened, and where the keyboard is.
function replace(old, fresh) {
  for (const details of old.querySelectorAll("details[id]")) {
    const same = fresh.querySelector(`#${CSS.escape(details.id)}`);
    if (same) same.open = details.open;
  }
  const stops = (part) => [...part.querySelectorAll("a, summary, input, select, button")];
  const focused = stops(old).indexOf(document.activeElement);
  old.replaceWith(fresh);
  stops(fresh)[focused]?.focus({ preventScroll: true });
}

function show(page) {
  const fresh = [...page.querySelector("main").children];
  const old = [...main.children];
  const received = fresh.map((part) => part.outerHTML);
  fresh.forEach((part, index) => {
    if (!old[index]) main.append(part);
    else if (received[index] !== sent[index]) replace(old[index], part);
  });
  old.slice(fresh.length).forEach((part) => part.remove());
  [sent, title, updatedAt] = [received, page.title, Date.now()];
}

// Someone who is copying a command keeps their selection for a while.
function isBeingCopied() {
  return !getSelection().isCollapsed && Date.now() - updatedAt < LONGEST_REST_MS;
}

// Gives why it failed, if it did.
async function update() {
  const reply = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  const isOurs = page.getElementById("age") !== null;
  if (!isOurs) return `the answer was not the fleet page, and had the status ${reply.status}`;
  if (reply.status >= 500) return page.getElementById("reason").textContent.replace(/\.$/, "");
  if (!isBeingCopied()) show(page);
  return null;
}

// Of a hidden tab, only the title is seen.
function restAfter(work) {
  if (document.hidden) return LONGEST_REST_MS;
  if (failure) return INTERVAL_MS;
  return Math.min(Math.max(work * REST_PER_WORK, INTERVAL_MS), LONGEST_REST_MS);
}

async function tick() {
  showAge();
  if (isFetching || Date.now() < dueAt) return;
  isFetching = true;
  const began = Date.now();
  failure = await update().catch(() => "the controller does not answer");
  dueAt = Date.now() + restAfter(Date.now() - began);
  isFetching = false;
  showAge();
}

// Whoever comes back to the tab wants it as it is now.
document.addEventListener("visibilitychange", () => {
  dueAt = 0;
  tick();
});
setInterval(tick, 1000);
tick();
