// What a reply cites, and the files and images that come with it.

import { download } from "./api.js";
import { button, fill, h } from "./dom.js";
import { outsideLink } from "./markdown.js";

// Any other id is a provider's, and this server does not have its bytes.
const STORED_HERE = /^file_[\da-f]{48}\d+p\d+$/;
// Not SVG, which can hold a script.
const IMAGE_TYPES = { png: "png", jpg: "jpeg", jpeg: "jpeg", gif: "gif", webp: "webp" };

/** Whatever type the bytes claim, the browser takes them as this one, and so never as a page. */
const addressOf = (bytes, type) => URL.createObjectURL(new Blob([bytes], { type }));

function file({ file_id, filename }) {
  const name = filename || file_id;
  if (!STORED_HERE.test(file_id)) return h("li", { class: "quiet" }, `Cites the file ${name}`);
  const [preview, problem] = [h("div"), h("p", { class: "error", role: "alert" })];
  const withBytes = (use) =>
    download(`files/${file_id}/content`).then(use, (error) => fill(problem, error.message));
  function save(bytes) {
    const href = addressOf(bytes, "application/octet-stream");
    h("a", { href, download: name }).click();
    URL.revokeObjectURL(href);
    fill(problem);
  }
  const extension = name.split(".").at(-1).toLowerCase();
  if (Object.hasOwn(IMAGE_TYPES, extension)) {
    withBytes((bytes) => {
      const src = addressOf(bytes, `image/${IMAGE_TYPES[extension]}`);
      const release = () => URL.revokeObjectURL(src);
      fill(preview, h("img", { src, alt: name, onload: release, onerror: release }));
    });
  }
  const get = button(`Download ${name}`, () => withBytes(save));
  return h("li", {}, preview, get, problem);
}

function source({ url, title }) {
  const host = URL.canParse(url) && new URL(url).host;
  return h(
    "li",
    {},
    outsideLink(url, title || url),
    host && h("span", { class: "quiet" }, ` ${host}`),
  );
}

export function attachments(annotations) {
  const unique = new Map(annotations.map((each) => [each.url ?? each.file_id, each]));
  const { url_citation: sources, file_citation: files } = Object.groupBy(
    unique.values(),
    (each) => each.type,
  );
  return [
    files && h("ul", { class: "files", "aria-label": "Files" }, files.map(file)),
    sources && h("p", { class: "hint", "aria-hidden": "true" }, "Sources"),
    sources && h("ol", { class: "sources", "aria-label": "Sources" }, sources.map(source)),
  ];
}
