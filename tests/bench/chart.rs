//! The chart in `docs/performance.md`.

const COLOURS: [&str; 3] = ["#1f6feb", "#8b949e", "#c3c9d0"];
const LEFT: usize = 90;
const LONGEST_BAR: f64 = 460.0;
const LINE: usize = 20;

/// A group of bars for each job, to the scale of its fastest server.
pub fn bars(servers: [&str; 3], jobs: &[(&str, [f64; 3])]) -> String {
    let text = |x: usize, y: usize, weight: &str, words: &str| {
        format!(r#"<text x="{x}" y="{y}" font-weight="{weight}">{words}</text>"#)
    };
    let (mut shapes, mut y) = (Vec::new(), 0);
    for (job, rates) in jobs {
        y += LINE * 3 / 2;
        shapes.push(text(12, y, "bold", &format!("{job}, in calls a second")));
        for ((server, rate), colour) in servers.iter().zip(rates).zip(COLOURS) {
            y += LINE;
            let width = (rate / rates.iter().copied().fold(0.0, f64::max) * LONGEST_BAR) as usize;
            shapes.extend([
                text(12, y, "normal", server),
                format!(r#"<path d="M{LEFT} {}h{width}v14h-{width}z" fill="{colour}"/>"#, y - 12),
                text(LEFT + width + 6, y, "normal", &format!("{rate:.0}")),
            ]);
        }
    }
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="620" height="{}">
<rect width="100%" height="100%" fill="white"/>
<g font-family="sans-serif" font-size="13">
{}
</g></svg>
"#,
        y + LINE,
        shapes.join("\n")
    )
}
