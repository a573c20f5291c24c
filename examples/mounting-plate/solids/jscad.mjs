// The plate as a mesh, in plain JavaScript.
import modeling from "@jscad/modeling";

const { booleans, extrusions, geometries, measurements, primitives } = modeling;

export default function plate({ width = 60, height = 40, thickness = 4, hole = 5 } = {}) {
  const [x, y] = [width / 2 - 8, height / 2 - 8];
  const outline = primitives.roundedRectangle({ size: [width, height], roundRadius: 6 });
  const holes = [-x, x].flatMap((x) => [-y, y].map((y) => primitives.circle({ center: [x, y], radius: hole / 2 })));
  const solid = extrusions.extrudeLinear({ height: thickness }, booleans.subtract(outline, holes));

  return { volume: measurements.measureVolume(solid), faces: geometries.geom3.toPolygons(solid).length };
}
