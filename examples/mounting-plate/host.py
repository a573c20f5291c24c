"""Runs the plate in each language, checks the graphs, and shows what becomes of the parts that try a way out."""

import json
import sys
from pathlib import Path

from graph import check

import cloche

HERE = Path(__file__).parent


def main() -> None:
    sizes = json.loads(sys.argv[1]) if len(sys.argv) > 1 else None
    graphs = []
    for name in ("plate.tsx", "plate.py", "plate.rs"):
        answer = cloche.run(file=HERE / name, input=sizes, pure=True).check()
        graphs.append(answer.result)
        print(f"{name}: {' '.join(check(answer.result))}")
    if any(graph != graphs[0] for graph in graphs):
        sys.exit("the graphs differ")
    print("the three graphs are identical")

    for path in sorted((HERE / "refused").iterdir()):
        error = cloche.run(file=path, pure=True, timeout="500ms").error
        print(f"{path.name}: {error.message if error else 'it was not refused'}")


if __name__ == "__main__":
    main()
