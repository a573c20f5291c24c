/** What waits for a person. Only the address says which one is open, so no refresh can put another in its place. */
import { fromNow } from "../format";
import { Empty, Row, Split } from "../parts/layout";
import { TokenName } from "../parts/token_name";
import type { Waiting } from "../shapes";
import { ApprovalView, titleOf } from "./request";

function Item({ item, isCurrent }: { item: Waiting; isCurrent: boolean }) {
  const aside = <span class="note">{fromNow(item.asked_at)}</span>;
  return (
    <Row href={`#/approvals/${item.id}`} isCurrent={isCurrent} title={titleOf(item)} aside={aside}>
      {item.token_id ? <TokenName id={item.token_id} name={item.token_name} /> : "A local run"}
    </Row>
  );
}

export function Approvals({ waiting, id }: { waiting?: Waiting[]; id?: string }) {
  const list = waiting?.length ? (
    <ul>
      {waiting.map((item) => (
        <Item key={item.id} item={item} isCurrent={item.id === id} />
      ))}
    </ul>
  ) : (
    waiting && <Empty title="Nothing waits">Plans and irreversible calls appear here as agents ask for them.</Empty>
  );
  return (
    <Split title="Approvals" view="approvals" isOpen={!!id} note="Oldest first" list={list}>
      {id ? (
        <ApprovalView key={id} id={id} isListed={waiting?.some((item) => item.id === id) ?? false} />
      ) : (
        <Empty title="Read it, then decide">Your passkey signs the digest of exactly what is shown, for one use.</Empty>
      )}
    </Split>
  );
}
