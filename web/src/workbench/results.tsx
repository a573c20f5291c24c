/** The workbench's other half: how the run goes, and what came of it. */
import { duration, size } from "../format";
import { HostCalls } from "../output/calls";
import { FailureView, Outcome, StreamsView } from "../output/outcome";
import { Empty, State } from "../parts/layout";
import type { Attempt } from "./attempt";

function Status({ attempt: { isRunning, failure, envelope, place, approval } }: { attempt: Attempt }) {
  const execution = envelope?.execution;
  return (
    <>
      <State state={isRunning ? "running" : (failure?.error_type ?? "success")} />
      <span>{place === "page" ? "in this page" : "on the supervisor"}</span>
      {isRunning && approval && <a href={`#/approvals/${approval}`}>It has asked for approval</a>}
      {execution?.teardown && (
        <span class="figures">
          <span>{duration(execution.duration_ms)}</span>
          {execution.ram_used ? <span>{size(execution.ram_used)}</span> : null}
          <span>{execution.isolation.join(" + ")}</span>
          {place === "supervisor" && <a href={`#/runs/${execution.run_id}`}>Receipt</a>}
        </span>
      )}
    </>
  );
}

function Body({ attempt }: { attempt: Attempt }) {
  const { envelope, failure } = attempt;
  return envelope ? (
    <>
      <Outcome envelope={envelope} />
      <HostCalls calls={envelope.execution.host_requests} refusals={envelope.execution.denials} />
    </>
  ) : (
    <>
      {failure && <FailureView failure={failure} />}
      <StreamsView streams={attempt} />
    </>
  );
}

export function Results({ attempt }: { attempt?: Attempt }) {
  return (
    <div class="results">
      <div class="bar status" role="status">
        {attempt ? <Status attempt={attempt} /> : <span>Not run yet</span>}
      </div>
      <div class="outcome" role="region" aria-label="Output" tabIndex={0}>
        {attempt ? (
          <Body key={attempt.serial} attempt={attempt} />
        ) : (
          <Empty title="Each run gets a fresh sandbox">
            Press <kbd>Ctrl</kbd> <kbd>Enter</kbd> to run the code. What it prints, draws and returns appears here.
          </Empty>
        )}
      </div>
    </div>
  );
}
