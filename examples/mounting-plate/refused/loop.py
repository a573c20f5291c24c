# Adds holes until they fill the plate, which holes of no width never do.
used, hole = 0, 0
while used < 60:
    used += hole
