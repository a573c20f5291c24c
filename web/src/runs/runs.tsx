/** The runs that are going on, and the latest that have ended. */
import { count, moment, shortId } from "../format";
import { useFetched } from "../hooks";
import { Empty, Row, Split, State } from "../parts/layout";
import { Words } from "../parts/visible";
import type { Run } from "../shapes";
import { RunView } from "./run";

function Item({ run, isCurrent }: { run: Run; isCurrent: boolean }) {
  const { run_id, token_id, token_name, from_console, started_at, host_calls, refusals } = run;
  const owner =
    token_name ?? (from_console ? "The workbench" : token_id ? `Token ${shortId(token_id)}` : "A local run");
  const notes = [moment(started_at), host_calls && count(host_calls, "call"), refusals && count(refusals, "refusal")];
  return (
    <Row
      href={`#/runs/${run_id}`}
      isCurrent={isCurrent}
      title={<Words text={owner} most={60} />}
      aside={<State state={run.state} />}
    >
      <code class="id">{shortId(run_id)}</code> {notes.filter(Boolean).join(" · ")}
    </Row>
  );
}

export function Runs({ id }: { id?: string }) {
  const runs = useFetched<{ runs: Run[] }>("runs").value?.runs;
  const list = runs?.length ? (
    <ul>
      {runs.map((run) => (
        <Item key={run.run_id} run={run} isCurrent={run.run_id === id} />
      ))}
    </ul>
  ) : (
    runs && <Empty title="No runs yet">Each run on the supervisor appears here as it starts.</Empty>
  );
  return (
    <Split title="Runs" view="runs" isOpen={!!id} note="Newest first" list={list}>
      {id ? (
        <RunView key={id} id={id} />
      ) : (
        <Empty title="Choose a run">See its tasks, host calls, refusals and receipt.</Empty>
      )}
    </Split>
  );
}
