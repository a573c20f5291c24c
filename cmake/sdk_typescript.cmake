# The TypeScript SDK.
