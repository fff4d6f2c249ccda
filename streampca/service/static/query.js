// The query that the view names, as the service is told of it.
import { json } from "./api.js";
import { fileOf } from "./files.js";
import { remembered } from "./sections.js";

// Null if there is none.
export function queryOf({ view, store }) {
  if (!store.n_images || !(view.file || view.image)) return null;
  if (!view.file) return { stored: view.image };
  return { file: view.file, page: view.page - 1, ...(store.patches && { x: view.left, y: view.top }) };
}

// The arguments of a request about it.
export async function about(path, { file, ...query }, options = {}) {
  return [path, { ...query, ...options }, file ? await fileOf(file) : null];
}

export const projection = remembered(async (query) => json(...(await about("project", query))));
export const model = remembered(() => json("model"));
