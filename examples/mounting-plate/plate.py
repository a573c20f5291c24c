from design import XY, circle, extrude, fillet, parameter, part, rectangle, sketch

import cloche


def plate(width: float = 60, height: float = 40, thickness: float = 4, hole: float = 5) -> object:
    depth = parameter("thickness", thickness)
    x, y = width / 2 - 8, height / 2 - 8

    outline = sketch("outline", XY, [rectangle(width, height)])
    blank = fillet("corners", extrude("blank", outline, depth), radius=6)

    holes = sketch("holes", XY, [circle(u, v, hole) for u in (-x, x) for v in (-y, y)])
    return part("mounting-plate", extrude("drilled", holes, depth, cut=blank))


plate(**cloche.input or {})
