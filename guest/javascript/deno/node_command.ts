/** Where Node is not installed, Deno offers itself as `node`. It cannot in the template, which has nowhere to write. */
import { disk } from "./disk";

const path = Deno.env.get("PATH") ?? "";
const hasNode = path.split(":").some((folder) => disk.isFile(`${folder}/node`));

export function offerNodeCommand(): void {
  if (hasNode) return;
  const folder = `${Deno.env.get("DENO_DIR")}/node_compat_bin`;
  // A live sandbox's earlier interpreter may have made it, or its code may have filled the disk.
  try {
    Deno.mkdirSync(folder, { recursive: true });
    Deno.symlinkSync(Deno.execPath(), `${folder}/node`);
  } catch {
    if (!disk.isFile(`${folder}/node`)) return;
  }
  Deno.env.set("PATH", `${folder}:${path}`);
}
