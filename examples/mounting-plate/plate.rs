mod design;

use design::{circle, extrude, fillet, parameter, part, planes, rectangle, sketch};

fn main() {
    let input = cloche::input();
    let size = |name: &str, usual: f64| input[name].as_f64().unwrap_or(usual);
    let (width, height, hole) = (size("width", 60.0), size("height", 40.0), size("hole", 5.0));

    let planes = planes();
    let depth = parameter("thickness", size("thickness", 4.0));
    let (x, y) = (width / 2.0 - 8.0, height / 2.0 - 8.0);

    let outline = sketch("outline", &planes[0], [rectangle(width, height)]);
    let blank = fillet("corners", &extrude("blank", &outline, &depth, None), 6.0);

    let circles = [(-x, -y), (-x, y), (x, -y), (x, y)].map(|(x, y)| circle(x, y, hole));
    let holes = sketch("holes", &planes[0], circles);
    cloche::result(part("mounting-plate", &planes, &extrude("drilled", &holes, &depth, Some(&blank))));
}
