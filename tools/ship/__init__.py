"""Turns a build into packages, or installs it. docs/installing.md says what each holds."""
