// The plate as an exact solid, by OpenCascade. That is a WebAssembly module, which Deno can run and QuickJS cannot.
import fs from "node:fs";

import { drawCircle, drawRoundedRectangle, measureVolume, setOC } from "replicad";
import openCascade from "replicad-opencascadejs";

setOC(await openCascade({ wasmBinary: fs.readFileSync("/kernel/replicad_single.wasm") }));

export default async function plate({ width = 60, height = 40, thickness = 4, hole = 5 } = {}) {
  const [x, y] = [width / 2 - 8, height / 2 - 8];
  const holes = [-x, x].flatMap((x) => [-y, y].map((y) => drawCircle(hole / 2).translate(x, y)));
  const profile = holes.reduce((rest, one) => rest.cut(one), drawRoundedRectangle(width, height, 6));
  const solid = profile.sketchOnPlane("XY").extrude(thickness);

  fs.mkdirSync("output");
  fs.writeFileSync("output/plate.step", await solid.blobSTEP().text());
  return { volume: measureVolume(solid), faces: solid.faces.length };
}
