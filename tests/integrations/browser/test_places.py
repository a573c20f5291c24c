"""One part, in three languages and three places."""

import json

from pages import plate, relaying

from support import run

PARTS = {"plate.tsx": "design.ts", "plate.py": "design.py", "plate.rs": "design.rs"}


def test_three_languages_give_one_graph_in_a_page_on_this_computer_and_on_a_server(rust, start_server, host, page):
    client = start_server().client()
    in_page = relaying(host, page, client)
    places = {
        "a page": in_page,
        "this computer": lambda request: run(**request),
        "a server": lambda request: client.post("/v1/runs", request).json,
    }
    graphs = {}
    for name, design in PARTS.items():
        for place, ask in places.items():
            envelope = ask(plate(name, design) | {"input": {"width": 81, "hole": 4.2}})
            assert envelope["success"], (name, place, envelope["error"])
            assert ("worker" in envelope["execution"]["isolation"]) == (place == "a page")
            graphs[name, place] = json.dumps(envelope["result"])
    assert len(graphs) == 9
    (graph,) = set(graphs.values())
    nodes = json.loads(graph)["nodes"]
    assert len(nodes) == 10
    assert nodes["holes"]["inputs"]["shapes"][3] == {"kind": "circle", "x": 32.5, "y": 12, "diameter": 4.2}
