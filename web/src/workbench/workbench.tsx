/** An editor beside its results. Each example keeps its edits until the page is left. */
import { useEffect, useRef, useState } from "preact/hooks";
import { Icon } from "../parts/icons";
import { type Place, useAttempt } from "./attempt";
import { ExamplePicker, PlaceSwitch, Settings, TokenPicker } from "./controls";
import { DRAFTS, type Draft } from "./draft";
import { Editor } from "./editor";
import { Results } from "./results";

function useShortcut(isOn: boolean, act: () => void): void {
  const latest = useRef(act);
  latest.current = act;
  useEffect(() => {
    function listen(event: KeyboardEvent): void {
      if (!isOn || event.key !== "Enter" || !(event.ctrlKey || event.metaKey) || event.repeat) return;
      event.preventDefault();
      latest.current();
    }
    addEventListener("keydown", listen);
    return () => removeEventListener("keydown", listen);
  }, [isOn]);
}

export function Workbench({ isShown }: { isShown: boolean }) {
  const [drafts, setDrafts] = useState(DRAFTS);
  const [chosen, setChosen] = useState(0);
  const [tab, setTab] = useState(0);
  const [place, setPlace] = useState<Place>("page");
  const [token, setToken] = useState("");
  const { attempt, run, stop, clear } = useAttempt();
  const draft = drafts[chosen];
  const file = draft?.files[tab];

  function runOrStop(): void {
    if (attempt?.isRunning) stop();
    else if (draft) void run(draft, place, token);
  }
  useShortcut(isShown, runOrStop);
  if (!draft || !file) return null;

  const change = (members: Partial<Draft>) => setDrafts(drafts.with(chosen, { ...draft, ...members }));
  function choose(index: number): void {
    clear();
    setChosen(index);
    setTab(0);
  }

  return (
    <div class="workbench" hidden={!isShown}>
      <h1 class="unseen">Workbench</h1>
      <div class="toolbar">
        <ExamplePicker chosen={chosen} onChoose={choose} />
        {place === "supervisor" && isShown && <TokenPicker token={token} onChoose={setToken} />}
        <PlaceSwitch place={place} onChoose={setPlace} />
        <button class="primary run" onClick={runOrStop} aria-keyshortcuts="Control+Enter" title="Ctrl+Enter">
          <Icon name={attempt?.isRunning ? "stop" : "run"} />
          {attempt?.isRunning ? "Stop" : "Run"}
        </button>
      </div>
      <div class="source">
        <div class="bar files" role="group" aria-label="Files">
          {draft.files.map(({ name }, index) => (
            <button aria-pressed={index === tab} onClick={() => setTab(index)}>
              {name}
            </button>
          ))}
        </div>
        <Editor
          place={`${chosen}/${file.name}`}
          file={file}
          failure={attempt?.draft.files[0] === file ? attempt.failure : null}
          onChange={(text) => change({ files: draft.files.with(tab, { ...file, text }) })}
        />
        <Settings draft={draft} onChange={change} />
      </div>
      <Results attempt={attempt} />
    </div>
  );
}
