// The script of the watcher's pages. It refreshes a page without disturbing the reader, marks
// verdicts as stale when no refresh arrives, and sends an operator's actions to the JSON API.

const REFRESH_MS = 5000;
const ANSWER_TIMEOUT_MS = 15000;
const MOST_NAMED = 12;

/** @type {Record<string, {verb: string, done: string, consequence: string}>} */
const ACTIONS = {
  ack: {
    verb: "Acknowledge",
    done: "Acknowledged",
    consequence: "This clears the findings. Memory that still differs opens a new one.",
  },
  recheck: {
    verb: "Recheck",
    done: "Asked for a recheck of",
    consequence: "Each device hashes all its memory again.",
  },
  revoke: {
    verb: "Revoke",
    done: "Revoked",
    consequence: "This cannot be undone. A device needs a new key before it is trusted again.",
  },
};

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} kind
 * @returns {T[]}
 */
function all(selector, kind) {
  return [...document.querySelectorAll(selector)].flatMap((one) => (one instanceof kind ? [one] : []));
}

/**
 * @param {string} selector
 * @param {string} text
 */
function say(selector, text) {
  for (const element of all(selector, HTMLElement)) {
    if (element.textContent !== text) element.textContent = text;
  }
}

// Ageing

/**
 * When the page's verdicts were requested, by two clocks: the calendar may be set back, and the
 * uptime may stop while the computer sleeps.
 */
let asked = { uptime: 0, calendar: performance.timeOrigin };

function age() {
  const elapsed = Math.max(performance.now() - asked.uptime, Date.now() - asked.calendar);
  for (const element of all("[data-lapses]:not(.lapsed)", HTMLElement)) {
    if (elapsed >= Number(element.dataset.lapses)) {
      element.textContent = element.dataset.then ?? "";
      element.classList.remove("trusted", "inconclusive");
      element.classList.add("lapsed");
    }
  }
}

// Refreshing

/**
 * Changes `old` to match `fresh`. Nodes are reused, so that typed text, ticks and the focus stay.
 * @param {Node} old
 * @param {Node} fresh
 */
function morph(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const key = (/** @type {Node} */ node) => `${node.nodeName}#${node instanceof Element ? node.id : ""}`;
  const unused = [...old.childNodes];
  const children = [...fresh.childNodes].map((child) => {
    const index = unused.findIndex((node) => key(node) === key(child));
    if (index < 0) return child;
    const [kept] = unused.splice(index, 1);
    morph(kept, child);
    return kept;
  });
  unused.forEach((node) => node.remove());
  children.forEach((child, index) => {
    if (old.childNodes[index] !== child) old.insertBefore(child, old.childNodes[index] ?? null);
  });
}

let refreshes = 0;
let timer = 0;

async function refresh() {
  const number = ++refreshes;
  const start = { uptime: performance.now(), calendar: Date.now() };
  const page = await fetch(location.origin + location.pathname + location.search, {
    signal: AbortSignal.timeout(ANSWER_TIMEOUT_MS),
  })
    .then((response) => (response.ok ? response.text() : null))
    .catch(() => null);
  // A later refresh has begun meanwhile, and its page is the newer one.
  if (number !== refreshes) return;
  all("#offline", HTMLElement).forEach((banner) => (banner.hidden = page !== null));
  if (page !== null) {
    const fresh = new DOMParser().parseFromString(page, "text/html");
    const focused = document.activeElement;
    for (const old of all("#as-of, #main", HTMLElement)) morph(old, fresh.getElementById(old.id) ?? old);
    // A row that has moved loses the focus.
    if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
    document.title = fresh.title;
    asked = start;
    age();
    showSelection();
  }
  schedule(performance.now() - start.uptime);
}

/**
 * Plans the next refresh for before the first verdict lapses. A slow watcher is asked less often.
 * @param {number} lastTookMs
 */
function schedule(lastTookMs) {
  const lapses = all("[data-lapses]:not(.lapsed)", HTMLElement).map((e) => Number(e.dataset.lapses) / 2);
  const soonest = lapses.reduce((a, b) => Math.min(a, b), REFRESH_MS);
  clearTimeout(timer);
  timer = setTimeout(() => document.hidden || refresh(), Math.max(soonest, 500, Math.min(4 * lastTookMs, 30000)));
}

// Signing in. The API token stays in this tab, and is sent only by this script.

/**
 * @param {string} path
 * @param {object} [body]
 * @param {string | null} [token]
 * @returns {Promise<any>}
 */
async function call(path, body, token = sessionStorage.getItem("token")) {
  const response = await fetch(`${location.origin}/api/v1/${path}`, {
    method: body ? "POST" : "GET",
    headers: { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) },
    body: body && JSON.stringify(body),
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

function showSession() {
  for (const button of all("#session", HTMLButtonElement)) {
    // The browser itself may be giving an operator's token, as the page's password.
    const byPassword = button.dataset.operator;
    const name = sessionStorage.getItem("operator");
    document.body.classList.toggle("operator", Boolean(name ?? byPassword));
    button.textContent = name ? `Sign out ${name}` : (byPassword ?? "Sign in");
    button.disabled = !name && Boolean(byPassword);
  }
}

/**
 * Opens a dialog, which stays open and shows the error if `submit` fails.
 * @param {string} selector
 * @param {() => Promise<void>} submit
 */
function ask(selector, submit) {
  const [dialog] = all(selector, HTMLDialogElement);
  const [form] = all(`${selector} form`, HTMLFormElement);
  const [problem] = all(`${selector} .problem`, HTMLElement);
  const [button] = all(`${selector} .primary`, HTMLButtonElement);
  form.reset();
  problem.hidden = true;
  form.onsubmit = async (event) => {
    event.preventDefault();
    button.disabled = true;
    try {
      await submit();
      dialog.close();
    } catch (error) {
      problem.textContent = messageOf(error);
      problem.hidden = false;
    }
    button.disabled = false;
  };
  dialog.showModal();
}

/** @param {unknown} error */
function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

function toggleSession() {
  if (sessionStorage.getItem("token")) {
    sessionStorage.clear();
    showSession();
    return;
  }
  ask("#sign-in", async () => {
    const token = all("#token", HTMLInputElement)[0].value.trim();
    const { name } = await call("operator", undefined, token);
    sessionStorage.setItem("token", token);
    sessionStorage.setItem("operator", name);
    showSession();
  });
}

// Acting

/** Returns the selection that the ticked boxes make, in the form that the API takes. */
function selection() {
  const [everything] = all("#pick-all:checked", HTMLInputElement);
  const devices = all(".pick:checked", HTMLInputElement).map((box) => box.value);
  return everything ? JSON.parse(everything.dataset.filter ?? "") : { devices };
}

function showSelection() {
  const { devices } = selection();
  const rows = all(".pick", HTMLInputElement);
  if (!devices) rows.forEach((box) => (box.checked = true));
  say("#picked", devices ? `${devices.length} selected` : "");
  all("#pick-page", HTMLInputElement).forEach((box) => (box.checked = rows.length > 0 && rows.every((row) => row.checked)));
  all("#selection button", HTMLButtonElement).forEach((button) => (button.disabled = devices?.length === 0));
}

/** @param {HTMLInputElement} box */
function tick(box) {
  if (box.matches("#pick-page, #pick-all")) all(".pick", HTMLInputElement).forEach((row) => (row.checked = box.checked));
  if (box.matches("#pick-page, .pick")) all("#pick-all", HTMLInputElement).forEach((other) => (other.checked = false));
  showSelection();
}

/** @param {string[]} ids */
function describe(ids) {
  return ids.length === 1 ? ids[0] : `${ids.length} devices`;
}

let clearing = 0;

/** @param {string} text */
function announce(text) {
  say("#outcome", text);
  clearTimeout(clearing);
  clearing = setTimeout(() => say("#outcome", ""), 10000);
}

/**
 * Finds the devices by a dry run, asks for confirmation, and acts on exactly those devices.
 * @param {string} action
 * @param {string | undefined} device
 */
async function act(action, device) {
  const { verb, done, consequence } = ACTIONS[action];
  const chosen = device ? { devices: [device] } : selection();
  const { devices, skipped } = await call(action, { ...chosen, note: "dry run", skip_unfit: true, dry_run: true });
  const passedOver = skipped.length > 1 ? `${skipped.length} are passed over, as ` : "";
  const why = skipped.length > 0 ? `${passedOver}${skipped[0].reason}.` : "";
  if (devices.length === 0) throw new Error(`There is nothing to do. ${why}`);

  const [note] = all("#note", HTMLInputElement);
  const more = devices.length > MOST_NAMED ? ` and ${devices.length - MOST_NAMED} more` : "";
  say("#question", `${verb} ${describe(devices)}?`);
  say("#consequence", `${consequence} ${why}`);
  say("#affected", devices.length > 1 ? devices.slice(0, MOST_NAMED).join(", ") + more : "");
  say("#confirm .primary", verb);
  note.required = action !== "recheck";
  note.labels?.forEach((label) => (label.hidden = !note.required));
  ask("#confirm", async () => {
    const result = await call(action, { devices, note: note.value, skip_unfit: true });
    announce([`${done} ${describe(result.devices)}.`, ...result.warnings].join(" "));
    if (!device) all("#selection input, .pick", HTMLInputElement).forEach((box) => (box.checked = false));
    showSelection();
    refresh();
  });
}

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  const { action, device } = target.dataset;
  if (action) act(action, device).catch((error) => announce(messageOf(error)));
  else if (target.matches("#session")) toggleSession();
  else if (target.matches(".cancel")) target.closest("dialog")?.close();
});
document.addEventListener("change", ({ target }) => target instanceof HTMLInputElement && tick(target));
document.addEventListener("visibilitychange", () => {
  age();
  if (!document.hidden) refresh();
});

setInterval(age, 200);
age();
showSession();
showSelection();
schedule(0);
