// Files and arrays between the browser and the server.

export async function fetchBytes(path) {
  const response = await fetch(path, { cache: "no-store" });
  if (!response.ok) throw new Error(response.statusText);
  return response.arrayBuffer();
}

// Return the upload's id. Side files alone join those of the upload `beside`.
export function upload(files, { maxFiles, maxBytes, beside }, signal, report) {
  // The server refuses these too, but a browser reads no reply before it has sent everything.
  if (files.length > maxFiles) throw new Error(`An upload can hold at most ${maxFiles} files. Zip them first.`);
  if (files.reduce((sum, file) => sum + file.size, 0) > maxBytes) {
    throw new Error(`The upload is over this server's limit of ${maxBytes / 1e6} MB.`);
  }
  const body = new FormData();
  for (const file of files) body.append("files", file);
  if (beside) body.append("beside", beside);
  return new Promise((resolve, reject) => {
    const request = Object.assign(new XMLHttpRequest(), { responseType: "json" }); // fetch reports no progress
    request.upload.onprogress = ({ loaded, total }) => report(loaded / total);
    request.onloadend = () => {
      if (request.status === 201) resolve(request.response);
      else reject(new Error(request.response?.detail ?? "The upload did not reach the server. Is it still running?"));
    };
    signal.addEventListener("abort", () => request.abort());
    request.open("POST", "/api/uploads");
    request.send(body);
  });
}

// The arrays that `packed_cut` of display.py wrote.
export async function unpack({ shards, data }) {
  const packed = Uint8Array.fromBase64?.(data) ?? Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0));
  const bytes = await new Response(new Response(packed).body.pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
  return {
    weights: new Float32Array(bytes, 0, 9 * shards),
    faces: new Int32Array(bytes, 36 * shards, shards),
    owners: new Int16Array(bytes, 40 * shards),
  };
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
