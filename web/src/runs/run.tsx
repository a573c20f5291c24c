/** One run, followed until it ends. */
import { count, duration, moment, shortId, size } from "../format";
import { useFetched } from "../hooks";
import { HostCalls } from "../output/calls";
import { Outcome } from "../output/outcome";
import { Grid } from "../parts/grid";
import { Alert, Download, Facts, Section, State, Title } from "../parts/layout";
import { Paged, Printed } from "../parts/pages";
import { TokenLink } from "../parts/token_name";
import { Words } from "../parts/visible";
import type { Receipt, RunInFull, Task } from "../shapes";

/** Depth first, each with its depth. */
function treeOf(root: Task, tasks: Task[]): [Task, number][] {
  const children = Map.groupBy(tasks, (task) => task.parent_id);
  const walk = (task: Task, depth: number): [Task, number][] => [
    [task, depth],
    ...(children.get(task.run_id) ?? []).flatMap((child) => walk(child, depth + 1)),
  ];
  return walk(root, 0);
}

function Tasks({ run }: { run: RunInFull }) {
  const root = { ...run, parent_id: "", name: "top level", duration_ms: run.envelope?.execution.duration_ms ?? null };
  const show = (shown: [Task, number][]) => (
    <ul class="tree">
      {shown.map(([task, depth]) => (
        <li key={task.run_id} aria-level={depth + 1} style={{ "--depth": depth }}>
          <code>
            <Words text={task.name} most={80} />
          </code>
          <State state={task.state} />
          <span class="note">{task.duration_ms !== null && duration(task.duration_ms)}</span>
        </li>
      ))}
    </ul>
  );
  return (
    <Section
      title="Tasks"
      note={run.tasks.length > 0 && `${count(run.tasks.length, "task")}, each in a sandbox of its own`}
    >
      <Paged label="tasks" items={treeOf(root, run.tasks)}>
        {show}
      </Paged>
    </Section>
  );
}

function Payments({ payments }: Pick<RunInFull, "payments">) {
  const cells = ({ tool, merchant, state, amount, currency }: RunInFull["payments"][number]) => [
    <Words text={tool} />,
    <Words text={merchant ?? ""} />,
    <State state={state} />,
    `${amount} ${currency}`,
  ];
  return (
    <Section title="Payments">
      <Grid
        label="Payments"
        columns={["Tool", "To", "State", "Amount"]}
        numeric={[false, false, false, true]}
        items={payments}
        cells={cells}
      />
    </Section>
  );
}

function Decisions({ approvals }: Pick<RunInFull, "approvals">) {
  const cells = ({ id, kind, state }: RunInFull["approvals"][number]) => [
    <a href={`#/approvals/${id}`}>
      {kind === "plan" ? "The plan" : "A call"} <code class="id">{shortId(id)}</code>
    </a>,
    <State state={state === "used" ? "approved" : state} />,
  ];
  return (
    <Section title="Approvals">
      <Grid label="Approvals" columns={["For", "State"]} items={approvals} cells={cells} />
    </Section>
  );
}

function ReceiptView({ id, receipt }: { id: string; receipt: Receipt }) {
  const { source, supervisor, chain } = receipt.statement?.predicate ?? {};
  const save = <Download name={`receipt-${shortId(id)}.json`} contents={() => JSON.stringify(receipt.dsse)} />;
  return (
    <Section title="Receipt" note={save}>
      <Facts
        facts={[
          ["Signature", <State state={receipt.verified ? "verified" : "not verified"} />],
          ["Problem", receipt.problem && <Words text={receipt.problem} />],
          ["In its chain", chain && `Number ${chain.sequence}`],
          ["Code", source && <code>{source}</code>],
          ["Supervisor", supervisor && <code>{supervisor}</code>],
        ]}
      />
      <details>
        <summary>The whole statement</summary>
        <Printed label="The statement" text={JSON.stringify(receipt.statement, null, 2)} />
      </details>
    </Section>
  );
}

export function RunView({ id }: { id: string }) {
  const { value: run, problem } = useFetched<RunInFull>(
    `runs/${id}`,
    ({ state }) => state === "running" || state === "waiting",
  );
  if (!run) return <Alert problem={problem} />;
  const execution = run.envelope?.execution;
  return (
    <>
      <div class="heading">
        <Title>
          Run <code>{shortId(run.run_id)}</code>
        </Title>
        <span role="status">
          <State state={run.state} /> {run.state === "waiting" && <a href="#/approvals">for your approval</a>}
        </span>
      </div>
      <Facts
        facts={[
          ["Token", run.token_id && <TokenLink id={run.token_id} name={run.token_name} />],
          ["Started", `${moment(run.started_at)}${run.from_console ? ", from the workbench" : ""}`],
          ["Ran", execution?.language ? `${execution.language} on the ${execution.engine} engine` : run.engine],
          ["Held by", execution?.isolation.join(" + ")],
          ["Memory", execution?.ram_used && size(execution.ram_used)],
          ["Teardown", execution?.teardown],
        ]}
      />
      <Tasks run={run} />
      <HostCalls calls={run.host_requests} refusals={run.denials} />
      {run.payments.length > 0 && <Payments payments={run.payments} />}
      {run.approvals.length > 0 && <Decisions approvals={run.approvals} />}
      {run.envelope && <Outcome envelope={run.envelope} />}
      {run.ended_at && !run.envelope && <p class="note">Its output is no longer kept, or is too large to show.</p>}
      {run.receipt && <ReceiptView id={run.run_id} receipt={run.receipt} />}
    </>
  );
}
