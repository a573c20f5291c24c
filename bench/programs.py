"""The programs that are timed."""

TYPESCRIPT_RESULT = 165


def typescript(number: int) -> str:
    """100 lines, with names that no other `number` has."""
    blocks = "".join(
        f"""interface Item{number}x{i} {{ id: number; tags: string[] }}
class Shelf{number}x{i}<T extends Item{number}x{i}> {{
  constructor(private readonly items: T[] = []) {{}}
  add(item: T): this {{
    this.items.push(item);
    return this;
  }}
}}
total += new Shelf{number}x{i}().add({{ id: {i}, tags: ["a"] }}) ? {i} * 3 : 0;
"""
        for i in range(11)
    )
    return f"let total: number = 0;\n{blocks}"


# language: the code, in which COUNT stands for how many it makes. Its result is COUNT.
TOOL_CALLS = {
    "Python": "sum(call_tool('one', n=n) for n in range(COUNT))",
    "JavaScript": "let total = 0; for (let n = 0; n < COUNT; n++) total += await callTool('one', { n }); total",
}
TASKS = {
    "Python": "from cloche import task\n@task\ndef one(n): return 1\n"
    "@task\ndef main(): return sum(one(n)['result'] for n in range(COUNT))",
    "JavaScript": "const one = cloche.task({ name: 'one' }, (n) => 1);\ncloche.task({ name: 'main' }, () => {"
    " let total = 0; for (let n = 0; n < COUNT; n++) total += one(n).result; return total })",
}

MATRICES = """import numpy, time
m = numpy.random.rand(1500, 1500)
start = time.perf_counter()
(m @ m @ m @ m).sum()
print((time.perf_counter() - start) * 1000)"""
GROUPBY_PRINTS = "{'a': 4.0, 'b': 5.0}"


def groupby(number: int) -> str:
    """With names that no other `number` has."""
    return f"""import pandas as pd
frame = pd.DataFrame({{"key{number}": list("abababab"), "value{number}": range(1, 9)}})
print(frame.groupby("key{number}")["value{number}"].mean().to_dict())"""
