// Files between the browser and the API.

export async function request(path, options) {
  const response = await fetch(`/api/objects${path}`, { cache: "no-store", ...options }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ detail: response.statusText }));
  throw new Error(problem.detail);
}

export async function upload(files, maxFiles, maxBytes) {
  // The server refuses these too, but a browser reads no reply before it has sent everything.
  if (files.length > maxFiles) throw new Error(`An upload can hold at most ${maxFiles} files.`);
  if (files.reduce((sum, file) => sum + file.size, 0) > maxBytes) {
    throw new Error(`The upload is over this server's limit of ${maxBytes / 1e6} MB.`);
  }
  const body = new FormData();
  for (const file of files) body.append("files", file);
  return (await request("", { method: "POST", body })).json();
}

export async function download(id, exporting, name) {
  const headers = { "Content-Type": "application/json" };
  const response = await request(`/${id}/export`, { method: "POST", headers, body: JSON.stringify(exporting) });
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// The dropped files, with those inside dropped folders.
export async function droppedFiles(transfer) {
  const found = [...transfer.items].map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? filesIn(entry) : (item.getAsFile() ?? []);
  });
  return (await Promise.all(found)).flat();
}

async function filesIn(entry) {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile) return [await new Promise((resolve, reject) => entry.file(resolve, reject))];
  const reader = entry.createReader();
  const files = [];
  for (;;) {
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!batch.length) return files;
    files.push(...(await Promise.all(batch.map(filesIn))).flat());
  }
}
