# The runner for the user's own Python, for the process engine.
