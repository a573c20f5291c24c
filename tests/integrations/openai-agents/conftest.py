import os

from offline import stays_offline  # noqa: F401

os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1")
