//! Draws each of our figures as a share of upstream's.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::report::{Pair, Report};

const LABEL_WIDTH: i32 = 450;
/// The length of upstream's bar.
const FULL_WIDTH: i32 = 380;
/// A longer bar is cut here, so that its figure stays in the picture.
const LARGEST_SHARE: f64 = 1.08;
const ROW_HEIGHT: i32 = 28;
const UPSTREAM: RGBColor = RGBColor(220, 223, 228);
const KCM: RGBColor = RGBColor(31, 111, 192);

/// How the rows start that the README shows.
const HEADLINES: [&str; 6] = [
    "Peak memory, empty cluster",
    "Peak memory, 30,000 running pods",
    "Peak memory, 1,000 nodes",
    "Own CPU, churn",
    "Wall time of scaling 500 pods",
    "SIGTERM",
];

/// Draws all rows, and the headlines apart.
pub fn draw_into(report: &Report, folder: &Path) -> Result<()> {
    let find = |start| report.compared.iter().find(|(work, _)| work.starts_with(start)).cloned();
    draw(&Vec::from_iter(HEADLINES.into_iter().filter_map(find)), &folder.join("headlines.svg"))?;
    draw(&report.compared, &folder.join("performance.svg"))
}

fn draw(rows: &[(String, Pair)], path: &Path) -> Result<()> {
    let size = (LABEL_WIDTH + FULL_WIDTH + 80, ROW_HEIGHT * (rows.len() as i32 + 2));
    let canvas = SVGBackend::new(path, (size.0.unsigned_abs(), size.1.unsigned_abs())).into_drawing_area();
    canvas.fill(&WHITE)?;
    let write = |text: &str, at, side| {
        canvas.draw_text(text, &TextStyle::from(("sans-serif", 16)).pos(Pos::new(side, VPos::Center)), at)
    };
    write(
        "kcm (blue) as a share of kube-controller-manager (grey); less is better",
        (size.0 / 2, 20),
        HPos::Center,
    )?;
    for (row, (work, pair)) in (2..).zip(rows) {
        let (y, share) = (row * ROW_HEIGHT - 4, pair.kcm / pair.upstream);
        let end = LABEL_WIDTH + (share.min(LARGEST_SHARE) * f64::from(FULL_WIDTH)) as i32;
        write(work, (LABEL_WIDTH - 10, y), HPos::Right)?;
        canvas.draw(&Rectangle::new(
            [(LABEL_WIDTH, y - 10), (LABEL_WIDTH + FULL_WIDTH, y + 10)],
            UPSTREAM.filled(),
        ))?;
        canvas.draw(&Rectangle::new([(LABEL_WIDTH, y - 10), (end, y + 10)], KCM.filled()))?;
        write(&format!("{:.0}%", share * 100.0), (end + 6, y), HPos::Left)?;
    }
    Ok(canvas.present()?)
}
