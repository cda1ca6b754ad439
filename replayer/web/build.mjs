// Usage: node build.mjs MODULE.wasm. Joins the module, the scripts and the styles into dist/viewer.html.

import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { buildSync } from "esbuild";

const here = (name) => fileURLToPath(new URL(name, import.meta.url));

/** The script of an entry point, and its styles if it has any. */
function bundle(entry, define = {}) {
  const options = { bundle: true, minify: true, write: false, outdir: here("out"), target: "es2022", define };
  const { outputFiles } = buildSync({ entryPoints: [here(entry)], ...options });
  const text = (extension) => outputFiles.find(({ path }) => path.endsWith(extension))?.text;
  return { script: text(".js"), styles: text(".css") };
}

const { script, styles } = bundle("page/main.ts", { WORKER: JSON.stringify(bundle("page/worker.ts").script) });
const module = gzipSync(readFileSync(process.argv[2]), { level: 9 }).toString("base64");

// The policy lets the page run its own script and styles, and allows no request.
const hash = (text) => `'sha256-${createHash("sha256").update(text).digest("base64")}'`;
const policy = [
  "default-src 'none'",
  `script-src ${hash(script)} 'wasm-unsafe-eval'`,
  `style-src ${hash(styles)}`,
  "worker-src blob:",
  "base-uri 'none'",
  "form-action 'none'",
].join("; ");

// src/report.rs knows the first line, and puts a trace in place of the comment in the body.
const page = `<!doctype html><!--gtrace report-->
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>gtrace</title>
<style>${styles}</style>
</head>
<body>
<noscript>This page is a debugger, and needs JavaScript. Save the file, and open it in a browser.</noscript>
<script type="module">${script}</script>
<script id="module" type="text/plain">${module}</script>
<!--trace-->
<template id="whole"></template>
</body>
</html>
`;

// The folders of the repository that the page is built from.
const SOURCES = ["format/src", "replayer/engine/src", "replayer/commands/src"].concat(
  ["src", "page", "views"].map((folder) => `replayer/web/${folder}`),
);

/** The sum of the FNV-1a hashes of the source files. build.rs computes the same, and leaves out a page that differs. */
function digest() {
  const folders = SOURCES.map((folder) => here(`../../${folder}`));
  const files = folders.flatMap((folder) =>
    readdirSync(folder, { recursive: true }).map((name) => `${folder}/${name}`),
  );
  const hashOf = (file) => readFileSync(file).reduce((hash, byte) => Math.imul(hash ^ byte, 0x01000193), 0x811c9dc5);
  return files.filter((file) => /\.(rs|ts|css)$/.test(file)).reduce((sum, file) => (sum + hashOf(file)) >>> 0, 0);
}

/** An unchanged file is not written again, so that cargo has nothing to rebuild. */
function update(name, text) {
  if (!existsSync(here(name)) || readFileSync(here(name), "utf8") !== text) {
    writeFileSync(here(name), text);
  }
}

update("dist/viewer.html", page);
update("dist/sources.txt", [digest(), ...SOURCES, ""].join("\n"));
