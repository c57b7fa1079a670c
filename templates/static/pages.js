// Keeps the part of a page that is marked `data-live` (in seconds) up to date. Pages work without this.
"use strict";

// Says above the page why it may be out of date. An empty text says nothing.
function tellStale(text, tone = "") {
  const notice = document.getElementById("stale");
  if (notice.textContent !== text) Object.assign(notice, { textContent: text, className: tone });
}

// Replaces a part with the server's latest. Resolves to false if the server's page no longer has it.
async function refreshPart(part) {
  const address = location.href;
  const answer = await fetch(address, { signal: AbortSignal.timeout(20000) });
  if (answer.status >= 500) throw new Error(answer.statusText);
  if (address !== location.href) return true;
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  const fresh = page.getElementById(part.id);
  if (!fresh) return false;
  document.title = page.title;
  part.querySelectorAll("details[id][open]").forEach((one) => page.getElementById(one.id)?.setAttribute("open", ""));
  const selection = getSelection();
  const isSame = fresh.innerHTML === part.innerHTML;
  const isPaused = !isSame && "live" in part.dataset && !selection.isCollapsed && part.contains(selection.anchorNode);
  tellStale(isPaused ? "Updates are paused while text is selected." : "", "notice");
  if (isPaused) return true;
  if (fresh.dataset.live) part.dataset.live = fresh.dataset.live;
  else delete part.dataset.live;
  if (isSame) return true;

  const name = (element) => element.getAttribute("href") ?? element.getAttribute("aria-label");
  const focused = part.contains(document.activeElement) && name(document.activeElement);
  const scrolled = [...part.querySelectorAll(".scroll")].map((one) => one.scrollLeft);
  part.replaceChildren(...fresh.childNodes);
  part.querySelectorAll(".scroll").forEach((one, index) => (one.scrollLeft = scrolled[index] ?? 0));
  if (focused) [...part.querySelectorAll("a, [tabindex]")].find((one) => name(one) === focused)?.focus({ preventScroll: true });
  return true;
}

let heardAt = new Date();

// Like refreshPart, but a server that does not answer is told of. It may only be restarting.
async function tryToRefresh(part) {
  try {
    const isThere = await refreshPart(part);
    heardAt = new Date();
    return isThere;
  } catch {
    tellStale(`The server does not answer. This page is as of ${heardAt.toLocaleTimeString()}, and may be out of date.`, "failed");
    document.title = document.title.replace(/^(Offline: )?/, "Offline: ");
    return true;
  }
}

async function follow(part) {
  while (part.dataset.live) {
    await new Promise((resume) => setTimeout(resume, 1000 * part.dataset.live));
    if (document.hidden) await new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));
    if (!(await tryToRefresh(part))) return location.reload();
  }
}

// `phonerack dashboard` puts its token after the #, which no request and no log holds.
function fillToken(field) {
  if (!location.hash.startsWith("#prk_")) return;
  field.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname + location.search);
}

// A static site has no server to search it.
function sift(field) {
  const apply = () => {
    const words = field.value.toLowerCase().split(/\s+/);
    for (const card of document.querySelectorAll(".cards > li")) {
      card.hidden = !words.every((word) => card.textContent.toLowerCase().includes(word));
    }
  };
  field.value = new URLSearchParams(location.search).get("search") ?? "";
  apply();
  field.addEventListener("input", () => {
    apply();
    history.replaceState(null, "", `?${new URLSearchParams({ search: field.value })}`);
  });
}

document.querySelectorAll("[data-live]").forEach(follow);
document.querySelectorAll("#token").forEach((field) => {
  fillToken(field);
  addEventListener("hashchange", () => fillToken(field));
});
document.querySelectorAll("#sift").forEach(sift);
