# The Python SDK.
