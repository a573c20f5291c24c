/** Elements that describe a solid. Nothing is built here: a part is a graph of operations, for a host to build. */

export interface Shape {
  kind: "rectangle" | "circle";
  [measure: string]: string | number;
}

export class Operation {
  constructor(
    readonly id: string,
    readonly type: string,
    readonly port: string,
    readonly inputs: Record<string, unknown>,
  ) {}
}

export interface Graph {
  id: string;
  nodes: Record<string, { id: string; type: string; inputs: Record<string, unknown> }>;
}

type Element = Shape | Operation;
type Props<Own> = Own & { id: string; children?: unknown };

export function h<Own>(make: (props: Own, children: Element[]) => Element, props: Own, ...children: Element[]) {
  return make(props, children.flat());
}

// eslint-disable-next-line @typescript-eslint/no-namespace -- TypeScript looks for the type of an element here.
export declare namespace h.JSX {
  type ElementType = (props: never, children: never) => unknown;
  type Element = Operation;
}

const plane = (id: string, normal: number[]) => new Operation(id, "plane", "plane", { origin: [0, 0, 0], normal });

export const XY = plane("xy", [0, 0, 1]);
export const XZ = plane("xz", [0, 1, 0]);
export const YZ = plane("yz", [1, 0, 0]);

export function Rectangle({ width, height }: { width: number; height: number }): Shape {
  return { kind: "rectangle", width, height };
}

export function Circle({ x, y, diameter }: { x: number; y: number; diameter: number }): Shape {
  return { kind: "circle", x, y, diameter };
}

export function Parameter({ id, value }: Props<{ value: number }>): Operation {
  return new Operation(id, "parameter", "value", { value, unit: "mm" });
}

export function Sketch({ id, plane }: Props<{ plane: Operation }>, shapes: Element[]): Operation {
  return new Operation(id, "sketch", "profile", { plane, shapes });
}

/** Its child is a sketch. It makes a new solid, or with `cut` takes material from that one. */
export function Extrude({ id, depth, cut }: Props<{ depth: Operation; cut?: Operation }>, [profile]: Element[]) {
  return new Operation(id, "extrude", "solid", cut ? { profile, depth, cut } : { profile, depth });
}

export function Fillet({ id, radius }: Props<{ radius: number }>, [solid]: Element[]): Operation {
  return new Operation(id, "fillet", "solid", { solid, radius, edges: "vertical" });
}

/** The graph of a solid, with the three planes that every part has. Each node comes after those that it uses. */
export function part(id: string, solid: Operation): Graph {
  const nodes: Graph["nodes"] = {};
  const known = new Map<string, Operation>();

  function wire(value: unknown): unknown {
    if (!(value instanceof Operation)) return value;
    if ((known.get(value.id) ?? value) !== value) throw new Error(`two operations are named ${value.id}`);
    if (!known.has(value.id)) {
      known.set(value.id, value);
      const inputs = Object.entries(value.inputs).map(([name, input]) => [name, wire(input)]);
      nodes[value.id] = { id: value.id, type: value.type, inputs: Object.fromEntries(inputs) };
    }
    return { wire: { node: value.id, port: value.port } };
  }

  [XY, XZ, YZ, new Operation("body", "body", "body", { solid })].forEach(wire);
  return { id, nodes };
}
