//! The plots of the performance page, as SVG.

use anyhow::Result;
use plotters::prelude::*;

use crate::report::Figures;

/// Okabe and Ito's colours, which readers with colour blindness can tell apart.
const COLOURS: [RGBColor; 5] =
    [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(86, 180, 233), RGBColor(230, 159, 0), RGBColor(0, 0, 0)];

/// A line's name, and its value at each mark of the x axis.
type Line<'a> = (&'a str, Vec<f64>);

/// Draws lines over evenly spaced marks, on a logarithmic y axis.
fn plot(title: &str, [x_name, y_name]: [&str; 2], marks: &[String], lines: &[Line]) -> Result<String> {
    let values = || lines.iter().flat_map(|(_, values)| values.iter().copied());
    let low = values().fold(f64::MAX, f64::min) * 0.8;
    let high = values().fold(0.0, f64::max) * 1.25;
    let rounds = (-2..5).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)));
    let ticks = rounds.filter(|tick| (low..high).contains(tick)).collect();

    let mut svg = String::new();
    let page = SVGBackend::with_string(&mut svg, (800, 400)).into_drawing_area();
    page.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&page)
        .caption(title, ("sans-serif", 22))
        .margin(12)
        .margin_right(230)
        .x_label_area_size(44)
        .y_label_area_size(60)
        .build_cartesian_2d(0..marks.len().saturating_sub(1), (low..high).log_scale().with_key_points(ticks))?;
    let mut mesh = chart.configure_mesh();
    mesh.x_desc(x_name).y_desc(y_name).label_style(("sans-serif", 16)).light_line_style(TRANSPARENT);
    mesh.x_label_formatter(&|&i| marks[i].clone()).y_label_formatter(&|y| format!("{y}")).draw()?;
    for (row, ((name, values), colour)) in (0..).zip(lines.iter().zip(COLOURS)) {
        let points = values.iter().copied().enumerate();
        chart.draw_series(LineSeries::new(points, colour.filled().stroke_width(2)).point_size(3))?;
        let y = 60 + 24 * row;
        page.draw(&PathElement::new([(588, y), (608, y)], colour.stroke_width(3)))?;
        page.draw(&Text::new(*name, (614, y - 6), ("sans-serif", 16)))?;
    }
    drop(chart);
    drop(page);
    Ok(svg)
}

pub fn latency(figures: &Figures) -> Result<String> {
    let marks = ["1", "10", "25", "50", "75", "90", "99", "99.9"].map(String::from);
    let line = |(name, case)| {
        let values = marks.iter().map(|mark| figures.get(case, &format!("p{}_us", mark.replace('.', ""))));
        Ok((name, values.collect::<Result<_>>()?))
    };
    let cases = [
        ("dwell", "call_spaced"),
        ("CUDA C++, four polls", "cpp_overlapped_polls_spaced"),
        ("CUDA C++, one poll", "cpp_tagged_words_spaced"),
        ("Launch and synchronise", "cpp_launch_sync"),
    ];
    let lines = cases.into_iter().map(line).collect::<Result<Vec<_>>>()?;
    plot("The time of a call at a random moment", ["Percentile", "µs"], &marks, &lines)
}

pub fn payload(figures: &Figures) -> Result<String> {
    let size = |bytes: f64| match bytes as u64 {
        bytes @ ..1024 => format!("{bytes} B"),
        bytes @ ..0x10_0000 => format!("{} KiB", bytes >> 10),
        bytes => format!("{} MiB", bytes >> 20),
    };
    let [(sizes, p50), (_, p99)]: [(Vec<_>, Vec<_>); 2] =
        ["p50_us", "p99_us"].map(|metric| figures.series("payload_", metric).into_iter().unzip());
    let marks = Vec::from_iter(sizes.into_iter().map(size));
    plot("Time against payload", ["Payload", "µs"], &marks, &[("p50", p50), ("p99", p99)])
}

pub fn threads(figures: &Figures) -> Result<String> {
    let rates = |prefix| figures.series(prefix, "ns_per_request").into_iter().map(|(n, ns)| (n.to_string(), 1e3 / ns));
    let [(marks, streamed), (_, blocking)]: [(Vec<_>, Vec<_>); 2] =
        ["stream_threads_", "call_threads_"].map(|prefix| rates(prefix).unzip());
    let axes = ["Host threads", "Million requests a second"];
    plot("Rate against threads", axes, &marks, &[("Streamed", streamed), ("Blocking calls", blocking)])
}
