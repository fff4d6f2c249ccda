// Talking to the service. The token goes in a header and never in a cookie or a URL, so pictures
// are fetched here too.
import { $ } from "./dom.js";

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
async function request(path, options = {}, body = undefined) {
  const pairs = Object.entries(options).flatMap(([key, value]) => [value ?? []].flat().map((one) => [key, one]));
  const init = { method: body === undefined ? "GET" : "POST", headers: {} };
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
    const reply = await fetch(`api/${path}?${new URLSearchParams(pairs)}`, init).catch(() => {
      throw new Error("The service does not answer. Is it still running?");
    });
    if (reply.status === 401) {
      if (token === sessionStorage.token) await signIn(Boolean(token));
    } else if (reply.status === 202 || reply.status === 429) {
      await pause(500);
    } else if (reply.ok) {
      return reply;
    } else {
      const problem = await reply.json().catch(() => ({ detail: reply.statusText }));
      throw new Error(problem.detail);
    }
  }
}

export const json = async (...given) => (await request(...given)).json();
export const picture = async (...given) => (await request(...given)).blob();
export const thumbnail = (image) => picture(`images/${image.id}/thumbnail`);
