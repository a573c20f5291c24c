"""It takes memory until it meets the limit that is set below the editor."""

kept = []
while True:
    kept.append(bytearray(8 * 1024 * 1024))
    print(f"holding {8 * len(kept)} MB", flush=True)
