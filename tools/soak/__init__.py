"""The soak: many runs of known answer, among random kills. docs/testing.md says what it checks."""
