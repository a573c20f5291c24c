//! Functions that describe a solid. Nothing is built here: a part is a graph of operations, for a host to build.

use std::rc::Rc;

use cloche::{Map, Value, json};

enum Input {
    Value(Value),
    Wire(Operation),
}

pub struct Node {
    id: &'static str,
    kind: &'static str,
    port: &'static str,
    inputs: Vec<(&'static str, Input)>,
}

pub type Operation = Rc<Node>;

fn operation(
    id: &'static str,
    kind: &'static str,
    port: &'static str,
    inputs: Vec<(&'static str, Input)>,
) -> Operation {
    Rc::new(Node { id, kind, port, inputs })
}

fn value(value: impl Into<Value>) -> Input {
    Input::Value(value.into())
}

fn wire(from: &Operation) -> Input {
    Input::Wire(Rc::clone(from))
}

/// 22.0 is written as 22, as the other languages do.
fn number(value: f64) -> Value {
    if value as i64 as f64 == value { (value as i64).into() } else { value.into() }
}

/// The three planes that every part has: XY, XZ and YZ.
pub fn planes() -> [Operation; 3] {
    [("xy", [0, 0, 1]), ("xz", [0, 1, 0]), ("yz", [1, 0, 0])].map(|(id, normal)| {
        operation(id, "plane", "plane", vec![("origin", value([0, 0, 0])), ("normal", value(normal))])
    })
}

pub fn rectangle(width: f64, height: f64) -> Value {
    json!({"kind": "rectangle", "width": number(width), "height": number(height)})
}

pub fn circle(x: f64, y: f64, diameter: f64) -> Value {
    json!({"kind": "circle", "x": number(x), "y": number(y), "diameter": number(diameter)})
}

pub fn parameter(id: &'static str, size: f64) -> Operation {
    operation(id, "parameter", "value", vec![("value", value(number(size))), ("unit", value("mm"))])
}

pub fn sketch(id: &'static str, plane: &Operation, shapes: impl Into<Value>) -> Operation {
    operation(id, "sketch", "profile", vec![("plane", wire(plane)), ("shapes", value(shapes))])
}

/// Makes a new solid, or with `cut` takes material from that one.
pub fn extrude(id: &'static str, profile: &Operation, depth: &Operation, cut: Option<&Operation>) -> Operation {
    let mut inputs = vec![("profile", wire(profile)), ("depth", wire(depth))];
    inputs.extend(cut.map(|solid| ("cut", wire(solid))));
    operation(id, "extrude", "solid", inputs)
}

pub fn fillet(id: &'static str, solid: &Operation, radius: f64) -> Operation {
    let inputs = vec![("solid", wire(solid)), ("radius", value(number(radius))), ("edges", value("vertical"))];
    operation(id, "fillet", "solid", inputs)
}

fn add(node: &Operation, known: &mut Vec<Operation>, nodes: &mut Map) {
    if let Some(other) = known.iter().find(|other| other.id == node.id) {
        assert!(Rc::ptr_eq(other, node), "two operations are named {}", node.id);
        return;
    }
    known.push(Rc::clone(node));
    let mut inputs = Map::new();
    for (name, input) in &node.inputs {
        match input {
            Input::Value(value) => inputs.insert(*name, value.clone()),
            Input::Wire(from) => {
                add(from, known, nodes);
                inputs.insert(*name, json!({"wire": {"node": from.id, "port": from.port}}))
            }
        };
    }
    nodes.insert(node.id, json!({"id": node.id, "type": node.kind, "inputs": inputs}));
}

/// The graph of a solid. Each node comes after those that it uses.
pub fn part(id: &str, planes: &[Operation; 3], solid: &Operation) -> Value {
    let body = operation("body", "body", "body", vec![("solid", wire(solid))]);
    let (mut known, mut nodes) = (Vec::new(), Map::new());
    for node in planes.iter().chain([&body]) {
        add(node, &mut known, &mut nodes);
    }
    json!({"id": id, "nodes": nodes})
}
