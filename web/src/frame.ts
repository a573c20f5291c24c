/**
 * The script of frame.html, which shows a guest's HTML. The frame has no origin, and its policy allows no other script
 * and no network. A policy does not stop a link, a refresh or a hint to connect early, so those are taken out here.
 */
import purify from "dompurify";

const ADDRESSES = ["href", "xlink:href", "src", "srcset", "poster", "background", "action", "cite"];
const FETCHES = /(url|src)\((?!\s*["']?(#|data:(image|font)\/))|image-set|@import/i;

purify.addHook("uponSanitizeAttribute", (element, attribute) => {
  const { attrName, attrValue } = attribute;
  const isInline = element.localName !== "a" && /^data:image\//.test(attrValue) && attrName !== "srcset";
  if (ADDRESSES.includes(attrName) ? !isInline : FETCHES.test(attrValue)) attribute.keepAttr = false;
});

function show(html: string): void {
  const FORBID_TAGS = ["form", "audio", "video", "area"];
  const content = purify.sanitize(html, { FORBID_TAGS, FORCE_BODY: true, RETURN_DOM_FRAGMENT: true });
  if (!content) return;
  for (const style of content.querySelectorAll("style")) if (FETCHES.test(style.textContent)) style.remove();
  const root = document.documentElement;
  const tell = parent.postMessage.bind(parent);
  new ResizeObserver(() => tell({ height: root.offsetHeight + innerHeight - root.clientHeight }, "*")).observe(root);
  document.body.replaceChildren(content);
}

addEventListener("message", ({ source, data }: MessageEvent<{ html?: unknown } | null>) => {
  if (source === parent && typeof data?.html === "string") show(data.html);
});
