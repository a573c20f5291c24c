/** The editor's styles. It is in a shadow root, which takes the page's colours but none of its rules. */
import { HighlightStyle, syntaxHighlighting } from "@codemirror/language";
import { EditorView } from "@codemirror/view";
import { tags } from "@lezer/highlight";

const theme = EditorView.theme({
  "&": { height: "100%", color: "var(--text)" },
  "&.cm-focused": { outline: "none" },
  ".cm-scroller": { font: "var(--code-font)", fontVariantLigatures: "none" },
  ".cm-content": { padding: "12px 0", caretColor: "var(--text)" },
  ".cm-line": { padding: "0 16px 0 8px" },
  ".cm-gutters": { background: "var(--surface)", color: "var(--faint)", border: "none" },
  ".cm-lineNumbers .cm-gutterElement": { padding: "0 8px 0 14px" },
  ".cm-activeLine": { background: "none" },
  "&.cm-focused .cm-activeLine:not(.cm-fault)": { background: "var(--wash)" },
  "&.cm-focused .cm-matchingBracket": { background: "var(--accent-wash)", outline: "1px solid var(--line-strong)" },
  ".cm-placeholder": { color: "var(--faint)" },
  ".cm-specialChar": { color: "var(--bad)" },
  ".cm-fault": { background: "var(--bad-wash)", boxShadow: "inset 2px 0 var(--bad)" },
  ".cm-remark": {
    padding: "4px 16px 8px 8px",
    background: "var(--bad-wash)",
    boxShadow: "inset 2px 0 var(--bad)",
    font: "12.5px/1.5 var(--sans)",
    whiteSpace: "normal",
    overflow: "hidden",
    overflowWrap: "anywhere",
  },
  ".cm-remark strong": { display: "block", color: "var(--bad)", fontWeight: 550 },
});

const colours = HighlightStyle.define([
  { tag: [tags.keyword, tags.tagName], color: "var(--accent)" },
  { tag: [tags.string, tags.number, tags.bool, tags.null, tags.regexp], color: "var(--literal)" },
  { tag: tags.comment, color: "var(--faint)" },
  { tag: [tags.punctuation, tags.operator, tags.angleBracket], color: "var(--muted)" },
  { tag: [tags.function(tags.definition(tags.variableName)), tags.macroName], fontWeight: "600" },
]);

export const look = [theme, syntaxHighlighting(colours)];
