from offline import stays_offline  # noqa: F401
