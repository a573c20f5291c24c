import { shortId } from "../format";
import { Words } from "./visible";

/** The id comes with the name, since a child token's name is an agent's to choose. */
export function TokenName({ id, name }: { id: string; name: string | null }) {
  return (
    <>
      {name && <Words text={name} most={60} />} <code class="id">{shortId(id)}</code>
    </>
  );
}

export function TokenLink({ id, name }: { id: string; name: string | null }) {
  return (
    <a href={`#/tokens/${id}`}>
      <TokenName id={id} name={name} />
    </a>
  );
}
