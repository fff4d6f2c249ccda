// Talking to the service. The token goes in a header and never in a cookie or a URL, so pictures
// are fetched here too.
import { $, latest } from "./dom.js";
import { set, state } from "./state.js";

class OfflineError extends Error {}

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
let signingIn = null;

function signIn(wasWrong) {
  signingIn ??= new Promise((resolve) => {
    $("sign-in-note").textContent = wasWrong ? "That token was refused." : "It is kept for this tab only.";
    $("sign-in").onclose = () => {
      sessionStorage.token = $("token").value.trim().replace(/[^!-~]/g, "");
      $("token").value = "";
      signingIn = null;
      resolve();
    };
    $("sign-in").showModal();
  });
  return signingIn;
}

// `options` are query parameters, and `body` is an image file or a JSON value. A busy service is
// asked again.
export async function reply(path, options = {}, body = undefined, accept = "*/*") {
  const pairs = Object.entries(options).flatMap(([key, value]) => [value ?? []].flat().map((one) => [key, one]));
  const init = { method: body === undefined ? "GET" : "POST", headers: { Accept: accept } };
  if (body instanceof Blob) {
    init.body = new FormData();
    init.body.append("image", body);
  } else if (body) {
    init.body = JSON.stringify(body);
    init.headers["Content-Type"] = "application/json";
  }
  for (;;) {
    const token = sessionStorage.token;
    if (token) init.headers.Authorization = `Bearer ${token}`;
    const answer = await fetch(`api/${path}?${new URLSearchParams(pairs)}`, init).catch(() => {
      set({ isOffline: true });
      throw new OfflineError("This will be shown once the service answers again.");
    });
    if (answer.status === 401) {
      if (token === sessionStorage.token) await signIn(Boolean(token));
    } else if (answer.status === 202 || answer.status === 429) {
      await pause(500);
    } else if (answer.ok) {
      return answer;
    } else {
      const problem = await answer.json().catch(() => ({ detail: answer.statusText }));
      throw new Error(problem.detail);
    }
  }
}

export const json = async (...given) => (await reply(...given)).json();
export const picture = async (...given) => (await reply(...given)).blob();
// The range is in the address so that the browser's cache never mixes pictures of two ranges.
export const thumbnail = (image) => picture(`images/${image.id}/thumbnail`, { range: state.store.display_range });

// Versions tell apart the states of one store. If another is served, nothing on the page holds.
const isLater = (now, before) => now.store === before.store && (now.commit === before.commit || now.version > before.version);

// Ask for the store's state. A service that cannot give it counts as offline.
export const checkStore = latest(async () => {
  const store = await json("info").catch((error) => {
    $("offline-cause").textContent = error instanceof OfflineError ? "The service does not answer. Is it still running?" : error.message;
    return null;
  });
  if (store && state.store && !isLater(store, state.store)) return location.reload();
  const isNew = store && JSON.stringify(store) !== JSON.stringify(state.store);
  const nOutages = state.nOutages + Boolean(store && state.isOffline);
  set({ isOffline: !store, nOutages, ...(isNew && { store }) });
});
