//! A bar chart of ratios, as SVG.

use super::report::{Line, digits};

const LABELS: f64 = 210.0;
const PANEL: f64 = 290.0;
const LONGEST_BAR: f64 = 215.0;
const TOP: f64 = 70.0;
const STEP: f64 = 30.0;
// Mid-tones on no background, which stand out from both white and near-black pages.
const INK: &str = "#767f8b";
const BAR: &str = "#3d8bd9";
const LAST_BAR: &str = "#d9772b";

/// Draws titled panels side by side, each on its own scale. All list the same workloads, of which
/// the last, their mean, is set off.
pub fn svg(title: &str, panels: &[(String, Vec<&Line>)]) -> String {
    let workloads = &panels[0].1;
    let bottom = TOP + STEP * workloads.len() as f64;
    let (width, height) = (LABELS + PANEL * panels.len() as f64, bottom + 26.0);
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}" role="img" font-family="system-ui, sans-serif" font-size="14" fill="{INK}">"#
        ),
        format!("<title>{title}</title>"),
        text(8.0, 22.0, r#"font-size="16" font-weight="600""#, title),
    ];
    let top_of = |index: usize| TOP + STEP * index as f64;
    for (index, line) in workloads.iter().enumerate() {
        let name = line.row.rsplit(": ").next().unwrap_or_default();
        parts.push(text(LABELS - 12.0, top_of(index) + 19.0, r#"text-anchor="end""#, name));
    }
    for (column, (heading, lines)) in panels.iter().enumerate() {
        let left = LABELS + PANEL * column as f64;
        let scale = LONGEST_BAR / lines.iter().map(|line| line.value()).fold(1.0, f64::max);
        parts.push(text(left, TOP - 12.0, r#"font-weight="600""#, heading));
        for (index, line) in lines.iter().enumerate() {
            let (y, length) = (top_of(index) + 4.0, line.value() * scale);
            let fill = if index + 1 == lines.len() { LAST_BAR } else { BAR };
            parts.push(format!(
                r#"<rect x="{left}" y="{y}" width="{length:.1}" height="20" rx="2" fill="{fill}"/>"#
            ));
            let ratio = format!("{}×", digits(line.value()));
            parts.push(text(
                left + length.max(scale) + 6.0,
                y + 15.0,
                r#"font-weight="600""#,
                &ratio,
            ));
        }
        let even = left + scale;
        parts.push(format!(
            r#"<path d="M{even:.1} {TOP}V{bottom}" stroke="{INK}" stroke-dasharray="3 3"/>"#
        ));
        parts.push(text(even, bottom + 16.0, r#"text-anchor="middle" font-size="12""#, "1×"));
    }
    parts.join("\n") + "\n</svg>\n"
}

fn text(x: f64, y: f64, style: &str, content: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y}" {style}>{content}</text>"#)
}
