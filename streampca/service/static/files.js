// The files that were dropped on the page. The URL can only hold a key, so the last few are kept in
// the browser's own database, where Back and reload find them.
const N_KEPT = 20;
const inMemory = new Map();

const done = (request) => new Promise((resolve, reject) => Object.assign(request, { onsuccess: () => resolve(request.result), onerror: reject }));

async function table() {
  const opening = indexedDB.open("streampca");
  opening.onupgradeneeded = () => opening.result.createObjectStore("files");
  return (await done(opening)).transaction("files", "readwrite").objectStore("files");
}

// Keys sort by time.
export function keyFor(file) {
  const key = `${Date.now().toString(36)}${Math.random().toString(36).slice(2, 6)}`;
  inMemory.set(key, file);
  return key;
}

// Only a file that has been a query is kept. If the browser refuses, it lasts until the next reload.
export async function keep(key) {
  try {
    const files = await table();
    files.put(inMemory.get(key), key);
    for (const old of (await done(files.getAllKeys())).slice(0, -N_KEPT)) files.delete(old);
  } catch {}
}

export async function fileOf(key) {
  const file = inMemory.get(key) ?? (await table().then((files) => done(files.get(key))).catch(() => null));
  if (!file) throw new Error("The query was a file that this browser no longer has. Drop it on the page again.");
  return file;
}
