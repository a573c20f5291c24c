#!/bin/sh
# Installs what the agent needs in the home folder, and runs it.
set -eu
here=$(dirname "$0")
export PYTHONPATH="$HOME/agent-packages"
python3 -m pip install --quiet --disable-pip-version-check --no-compile --target "$PYTHONPATH" -r "$here/requirements.txt"
exec python3 "$here/agent.py" "$@"
