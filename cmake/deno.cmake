# Deno and its runner, for the process engine.
