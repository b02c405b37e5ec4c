//! `report --html`: one page that loads nothing and runs nothing.

use maud::{DOCTYPE, PreEscaped, html};
use plotters::prelude::{
    ChartBuilder, Color, IntoDrawingArea, RGBColor, Rectangle, SVGBackend, SeriesLabelPosition,
};
use spot_expander_core::model::TimestampExt;
use spot_expander_core::state::{Slice, Usage};

use super::wording::{
    HEADER, LEGEND, MONTH_HEADER, headline, marked, month_rows, monthly, percent, period,
    reliability, rows, shadow,
};
use crate::admin::report::Report;

// As in page.css.
const BLUE: RGBColor = RGBColor(0, 114, 178);
const ORANGE: RGBColor = RGBColor(230, 159, 0);
const LABEL: (&str, u32) = ("sans-serif", 16);

#[derive(Clone, Copy)]
struct Series {
    name: &'static str,
    colour: RGBColor,
    of: fn(&Slice) -> f64,
}

pub fn draw(report: &Report) -> anyhow::Result<String> {
    let total = &report.total;
    let figures = [
        ("Cost", marked(total.cost, total)),
        ("On demand", marked(total.on_demand_cost, total)),
        ("Saved by spot", percent(total.saved_by_spot(), total.on_demand_cost)),
        ("Our share, a month", marked(monthly(total.saved_by.total(), report), total)),
        ("Node-hours on spot", percent(total.spot_node_hours, total.node_hours)),
    ];
    let costs = plot(
        report,
        "dollars an hour",
        [
            Series { name: "saved", colour: ORANGE, of: |slice| slice.on_demand_cost },
            Series { name: "cost", colour: BLUE, of: |slice| slice.cost },
        ],
    )?;
    let nodes = plot(
        report,
        "nodes",
        [
            Series { name: "on-demand", colour: ORANGE, of: |slice| slice.node_hours },
            Series { name: "spot", colour: BLUE, of: |slice| slice.spot_node_hours },
        ],
    )?;
    let dearest = report.groups.iter().map(|group| group.usage.on_demand_cost).fold(0.0, f64::max);
    let width = |part: f64, whole: f64| {
        format!("width: {:.1}%", (100.0 * part / whole.max(f64::MIN_POSITIVE)).min(100.0))
    };
    let usages = report.groups.iter().map(|group| Some(&group.usage)).chain([None::<&Usage>]);
    let shadow = shadow(report);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                title { "spot-expander report" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "What the fleet has cost and saved" }
                p.note { (period(report)) }
                div.figures { @for (label, figure) in figures { div { (label) b { (figure) } } } }
                @for sentence in headline(report) { p { (sentence) } }
                (PreEscaped(costs))
                (PreEscaped(nodes))
                h2 { "By month" }
                table {
                    thead { tr { @for title in MONTH_HEADER { th { (title) } } } }
                    tbody { @for row in month_rows(report) { tr { @for cell in row { td { (cell) } } } } }
                }
                h2 { "By group" }
                table {
                    thead { tr { @for title in HEADER { th { (title) } } th {} } }
                    tbody {
                        @for (row, usage) in rows(report).zip(usages) {
                            tr {
                                @for cell in row { td { (cell) } }
                                td.bar {
                                    @if let Some(usage) = usage {
                                        div style=(width(usage.on_demand_cost, dearest)) {
                                            div style=(width(usage.cost, usage.on_demand_cost)) {}
                                        }
                                    }
                                }
                            }
                        }
                    }
                }
                p.note { (LEGEND) }
                h2 { "Scale-ups" }
                @for sentence in reliability(report) { p { (sentence) } }
                @if !shadow.is_empty() {
                    h2 { "In shadow" }
                    @for sentence in shadow { p { (sentence) } }
                }
            }
        }
    };
    Ok(page.into_string())
}

/// Each slice's amounts for an hour. The second series covers its part of the first. No text in it comes from outside.
fn plot(report: &Report, unit: &str, series: [Series; 2]) -> anyhow::Result<String> {
    let [from, to] = [report.from, report.to].map(Option::unwrap_or_default);
    let length = to.after(from).as_secs_f64().max(1.0);
    let slices = || report.slices.iter().filter(|slice| slice.covered_seconds > 0.0);
    let rate = |slice: &Slice, of: fn(&Slice) -> f64| of(slice) * 3600.0 / slice.covered_seconds;
    let highest =
        slices().flat_map(|slice| series.map(|series| rate(slice, series.of))).fold(0.0, f64::max);
    let time = |seconds: &f64| {
        let format = if length < 600.0 {
            "%T"
        } else if length < 86_400.0 {
            "%R"
        } else {
            "%b %-d %R"
        };
        from.plus(std::time::Duration::from_secs(*seconds as u64)).strftime(format).to_string()
    };
    let mut picture = String::new();
    {
        let area = SVGBackend::with_string(&mut picture, (960, 220)).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(8)
            .margin_right(40)
            .x_label_area_size(24)
            .y_label_area_size(56)
            .build_cartesian_2d(0.0..length, 0.0..(highest * 1.4).max(0.01))?;
        let mut mesh = chart.configure_mesh();
        mesh.disable_x_mesh().max_light_lines(0).x_labels(7).y_labels(5).x_label_formatter(&time);
        mesh.y_desc(unit).label_style(LABEL).draw()?;
        for Series { name, colour, of } in series {
            let bars = slices().map(|slice| {
                let start = slice.from.after(from).as_secs_f64();
                let corners = [(start, 0.0), (start + slice.covered_seconds, rate(slice, of))];
                Rectangle::new(corners, colour.filled())
            });
            let key = move |(x, y)| Rectangle::new([(x, y - 5), (x + 10, y + 5)], colour.filled());
            chart.draw_series(bars)?.label(name).legend(key);
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperLeft)
            .margin(4)
            .label_font(LABEL)
            .draw()?;
        area.present()?;
    }
    Ok(picture)
}
