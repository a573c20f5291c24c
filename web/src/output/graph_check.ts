/** Checks an operation graph, `{id, nodes: {id: {id, type, inputs}}}`, which is a guest's word like any result. */
import { clip, count } from "../format";
import { isList, isRecord, taggedAs } from "../json";

/** Laying out takes time with the nodes, and with the rows of nodes that wires pass on their way. */
const MOST_NODES = 120;
const MOST_WIRES = 240;
const MOST_SPANS = 800;

export interface Wire {
  node: string;
  port: string;
}

export interface Input {
  name: string;
  value: unknown;
  /** Each wire in the value, however deep. */
  wires: Wire[];
}

export interface Operation {
  id: string;
  type: string;
  inputs: Input[];
}

export interface Graph {
  id: string;
  nodes: Operation[];
  wires: number;
}

class Flaw extends Error {}

const quoted = (name: string): string => JSON.stringify(clip(name, 60));

function gatherWires(value: unknown, where: string, wires: Wire[]): Wire[] {
  if (taggedAs("float", value) !== undefined || value === Infinity || value === -Infinity) {
    throw new Flaw(`${where} has a number that is not finite`);
  }
  if (isRecord(value) && "wire" in value) {
    const { node, port } = isRecord(value.wire) ? value.wire : { node: null, port: null };
    if (typeof node !== "string" || typeof port !== "string")
      throw new Flaw(`${where} has a wire with no node or port`);
    wires.push({ node, port });
  } else if (isList(value) || isRecord(value)) {
    for (const item of Object.values(value)) gatherWires(item, where, wires);
  }
  return wires;
}

function readNode([id, node]: [string, unknown]): Operation {
  if (!isRecord(node) || typeof node.type !== "string" || !isRecord(node.inputs)) {
    throw new Flaw(`the node ${quoted(id)} lacks a type or inputs`);
  }
  if (node.id !== id) throw new Flaw(`the node ${quoted(id)} has another id`);
  const where = `the node ${quoted(id)}`;
  const inputs = Object.entries(node.inputs).map(([name, value]) => ({
    name,
    value,
    wires: gatherWires(value, where, []),
  }));
  return { id, type: node.type, inputs };
}

export const sourcesOf = (node: Operation): string[] =>
  node.inputs.flatMap(({ wires }) => wires.map((wire) => wire.node));

/** Follows every wire, and returns how many rows of nodes they span in all. */
function followWires(nodes: Operation[]): number {
  const byId = new Map(nodes.map((node) => [node.id, node]));
  const depths = new Map<Operation, number | "open">();
  let spans = 0;
  function depthOf(node: Operation): number {
    const known = depths.get(node);
    if (known === "open") throw new Flaw(`the node ${quoted(node.id)} is in a cycle`);
    if (known !== undefined) return known;
    depths.set(node, "open");
    const above = sourcesOf(node).map((id) => {
      const source = byId.get(id);
      if (!source) throw new Flaw(`the node ${quoted(node.id)} has a wire from ${quoted(id)}, which is not there`);
      return depthOf(source);
    });
    const depth = Math.max(-1, ...above) + 1;
    for (const other of above) spans += depth - other;
    depths.set(node, depth);
    return depth;
  }
  nodes.forEach(depthOf);
  return spans;
}

function readGraph(id: string, entries: [string, unknown][]): Graph {
  if (!entries.length) throw new Flaw("it has no nodes");
  if (entries.length > MOST_NODES)
    throw new Flaw(`it has ${count(entries.length, "node")}, and the most is ${MOST_NODES}`);
  const nodes = entries.map(readNode);
  const wires = nodes.flatMap(sourcesOf).length;
  if (wires > MOST_WIRES) throw new Flaw(`it has ${count(wires, "wire")}, and the most is ${MOST_WIRES}`);
  if (followWires(nodes) > MOST_SPANS) throw new Flaw("it has too many long wires");
  return { id, nodes, wires };
}

/** The graph; or why it cannot be drawn; or nothing, if the value is not meant as one. */
export function graphOf(value: unknown): Graph | string | undefined {
  if (!isRecord(value) || typeof value.id !== "string" || !isRecord(value.nodes)) return undefined;
  try {
    return readGraph(value.id, Object.entries(value.nodes));
  } catch (error) {
    if (error instanceof Flaw) return error.message;
    throw error;
  }
}
