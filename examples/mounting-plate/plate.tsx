/** @jsx h */
import { Circle, Extrude, Fillet, h, Parameter, part, Rectangle, Sketch, XY } from "./design";

export default function plate({ width = 60, height = 40, thickness = 4, hole = 5 } = {}) {
  const depth = <Parameter id="thickness" value={thickness} />;
  const [x, y] = [width / 2 - 8, height / 2 - 8];

  const blank = (
    <Fillet id="corners" radius={6}>
      <Extrude id="blank" depth={depth}>
        <Sketch id="outline" plane={XY}>
          <Rectangle width={width} height={height} />
        </Sketch>
      </Extrude>
    </Fillet>
  );

  return part(
    "mounting-plate",
    <Extrude id="drilled" depth={depth} cut={blank}>
      <Sketch id="holes" plane={XY}>
        {[-x, x].flatMap((x) => [-y, y].map((y) => <Circle x={x} y={y} diameter={hole} />))}
      </Sketch>
    </Extrude>,
  );
}
