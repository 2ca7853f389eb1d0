//! Timelines as SVG: waiting polls, Rails' searches and the responses, with the events across all.

use anyhow::Result;
use indicatif::HumanCount;
use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::fleet::Counts;
use crate::report::{Case, Ending, Event, Mark, Sample};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Plot<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

const WIDTH: u32 = 960;
const LEGEND_HEIGHT: u32 = 28;
const TITLE_HEIGHT: u32 = 46;
const PANEL_HEIGHT: u32 = 100;
const RESPONSES_HEIGHT: u32 = 162;
/// Hundreds of whole lines would hide the figures.
const MOST_WHOLE_LINES: usize = 60;
/// The share of the time axis that a mark's number needs.
const NUMBER_WIDTH: f64 = 0.02;

const INK: RGBColor = RGBColor(0x1f, 0x29, 0x33);
const RULE: RGBColor = RGBColor(0x9a, 0xa5, 0xb1);
const POLLS: RGBColor = RGBColor(0xa9, 0xcb, 0xee);
const SEARCHES: RGBColor = RGBColor(0xc9, 0xb8, 0xe3);
const NOTE: RGBColor = RULE;
const SIGTERM: RGBColor = RGBColor(0x5b, 0x6b, 0xc0);
const SIGKILL: RGBColor = BLACK;

struct Band {
    label: &'static str,
    colour: RGBColor,
    /// Includes the bands beneath, which are painted over this one.
    height: fn(&Counts) -> u64,
}

const BANDS: [Band; 3] = [
    Band {
        label: "answered",
        colour: RGBColor(0xa5, 0xd6, 0xb7),
        height: Counts::total,
    },
    Band {
        label: "no answer",
        colour: RGBColor(0xf2, 0x9d, 0x38),
        height: Counts::failed,
    },
    Band {
        label: "502 or other error",
        colour: RGBColor(0xc6, 0x28, 0x28),
        height: |counts| counts.failed() - counts.unanswered(),
    },
];

/// The upper ends of the axes.
#[derive(Clone, Copy)]
pub(super) struct Scale {
    seconds: f64,
    polls: f64,
    rate: f64,
    /// Absent if no case counted them.
    searches: Option<f64>,
}

impl Scale {
    pub(super) fn fitting(cases: &[&Case]) -> Self {
        let samples = || cases.iter().flat_map(|case| &case.observed.timeline);
        let rates = cases
            .iter()
            .flat_map(|case| rates(&case.observed.timeline, Counts::total));
        let is_counted = cases.iter().any(|case| case.searches.is_some());
        let searches = cases.iter().flat_map(|case| search_rates(case));
        Self {
            searches: is_counted.then(|| 1.1 * largest(searches.map(|(_, rate)| rate))),
            seconds: largest(samples().map(|sample| sample.at.0)),
            polls: 1.1 * largest(samples().map(|sample| sample.waiting_polls() as f64)),
            rate: 1.1 * largest(rates.map(|(_, rate)| rate)),
        }
    }

    /// Plotters overflows on a point far outside its axis, which a damaged results file can hold.
    fn time(self, at: f64) -> f64 {
        at.clamp(0.0, self.seconds)
    }
}

/// Bounded, because plotters cannot place ticks on an empty or an infinite axis.
fn largest(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(1.0, f64::max).min(1e12)
}

/// The corners of a step line of requests per second.
fn rates(timeline: &[Sample], count: fn(&Counts) -> u64) -> impl Iterator<Item = (f64, f64)> {
    timeline.array_windows().flat_map(move |[before, sample]| {
        let rate = count(&sample.requests) as f64 / (sample.at.0 - before.at.0).max(0.1);
        [(before.at.0, rate), (sample.at.0, rate)]
    })
}

fn search_rates(case: &Case) -> impl Iterator<Item = (f64, f64)> {
    let timeline = case.searches.as_ref().map_or(&[][..], |it| &it.timeline);
    timeline
        .array_windows()
        .flat_map(|[(from, before), (to, made)]| {
            let rate = made.saturating_sub(*before) as f64 / (to.0 - from.0).max(0.1);
            [(from.0, rate), (to.0, rate)]
        })
}

/// Draws the cases one under another.
pub(super) fn svg(cases: &[&Case], scale: Scale) -> Result<String> {
    let mut svg = String::new();
    {
        let panels = 1 + u32::from(scale.searches.is_some());
        let height = (TITLE_HEIGHT + panels * PANEL_HEIGHT + RESPONSES_HEIGHT) * cases.len() as u32;
        let canvas =
            SVGBackend::with_string(&mut svg, (WIDTH, height + LEGEND_HEIGHT)).into_drawing_area();
        canvas.fill(&WHITE)?;
        let (body, foot) = canvas.split_vertically(height);
        for (case, area) in cases.iter().zip(body.split_evenly((cases.len(), 1))) {
            draw_case(&area, case, scale)?;
        }
        draw_legend(&foot, cases)?;
        canvas.present()?;
    }
    Ok(svg)
}

fn draw_case(area: &Area, case: &Case, scale: Scale) -> Result<()> {
    let requests = case.observed.requests();
    let title = format!(
        "{}: {} of {} requests failed",
        case.title,
        HumanCount(requests.failed()),
        HumanCount(requests.total())
    );
    area.draw_text(
        &title,
        &("sans-serif", 19, FontStyle::Bold).into_font().color(&INK),
        (8, 8),
    )?;
    let (upper, mut lower) = area
        .margin(TITLE_HEIGHT, 0, 0, 0)
        .split_vertically(PANEL_HEIGHT);
    let timeline = &case.observed.timeline;

    let label = if timeline.iter().any(|sample| sample.parked.is_some()) {
        "parked polls"
    } else {
        "open polls"
    };
    let mut polls = plot(&upper, label, scale.seconds, scale.polls, 0)?;
    let waiting = timeline
        .iter()
        .map(|sample| (scale.time(sample.at.0), sample.waiting_polls() as f64));
    polls.draw_series(AreaSeries::new(waiting, 0.0, POLLS))?;
    draw_signals(&mut polls, case, scale)?;
    draw_numbers(&mut polls, case, scale)?;

    if let Some(top) = scale.searches {
        let middle;
        (middle, lower) = lower.split_vertically(PANEL_HEIGHT);
        let label = case
            .searches
            .as_ref()
            .map_or("not counted", |_| "searches / s");
        let mut searches = plot(&middle, label, scale.seconds, top, 0)?;
        let rates = search_rates(case).map(|(at, rate)| (scale.time(at), rate.min(top)));
        searches.draw_series(AreaSeries::new(rates, 0.0, SEARCHES))?;
        draw_signals(&mut searches, case, scale)?;
    }

    let mut responses = plot(&lower, "responses / s", scale.seconds, scale.rate, 28)?;
    draw_signals(&mut responses, case, scale)?;
    for band in BANDS {
        responses.draw_series(AreaSeries::new(
            rates(timeline, band.height).map(|(at, rate)| (scale.time(at), rate)),
            0.0,
            band.colour,
        ))?;
    }
    Ok(())
}

fn plot<'a, 'b>(
    area: &'a Area<'b>,
    label: &str,
    seconds: f64,
    top: f64,
    time_axis: u32,
) -> Result<Plot<'a, 'b>> {
    let mut plot = ChartBuilder::on(area)
        .margin(6)
        .margin_right(20)
        .x_label_area_size(time_axis)
        .y_label_area_size(66)
        .build_cartesian_2d(0.0..seconds, 0.0..top)?;
    plot.configure_mesh()
        .disable_mesh()
        .axis_style(RULE)
        .label_style(("sans-serif", 15, &INK))
        .x_label_formatter(&|seconds| format!("{} s", (seconds * 10.0).round() / 10.0))
        .y_label_formatter(&|count| format!("{count:.0}"))
        .y_labels(4)
        .y_desc(label)
        .draw()?;
    Ok(plot)
}

fn draw_signals(plot: &mut Plot, case: &Case, scale: Scale) -> Result<()> {
    let top = plot.y_range().end;
    let is_crowded = case.replacements.len() + case.marks.len() > MOST_WHOLE_LINES;
    let foot = if is_crowded { top * 0.95 } else { 0.0 };
    let line = |at, style| PathElement::new([(scale.time(at), foot), (scale.time(at), top)], style);
    // SIGKILL goes beneath, since the next pod's SIGTERM follows it within a pixel.
    let killed = case
        .replacements
        .iter()
        .filter(|pod| pod.ending == Ending::Killed);
    plot.draw_series(
        killed.map(|pod| line(pod.at.0 + pod.exited_after.0, SIGKILL.stroke_width(3))),
    )?;
    plot.draw_series(
        case.replacements
            .iter()
            .map(|pod| line(pod.at.0, SIGTERM.stroke_width(1))),
    )?;
    plot.draw_series(case.marks.iter().map(|mark| {
        let (_, colour, width) = key(mark);
        line(mark.at.0, colour.stroke_width(width))
    }))?;
    Ok(())
}

/// A mark's entry in the legend, its colour and its width.
fn key(mark: &Mark) -> (&'static str, RGBColor, u32) {
    match mark.event {
        Event::Drained => ("a pod drains", SIGTERM, 2),
        Event::Stopped => ("a pod stops", SIGKILL, 2),
        Event::Stalled | Event::Started | Event::Note => ("other event", NOTE, 1),
    }
}

/// Numbers the marks as the table of events does, wherever there is room.
fn draw_numbers(plot: &mut Plot, case: &Case, scale: Scale) -> Result<()> {
    let font = ("sans-serif", 15).into_font().color(&INK);
    let font = font.pos(Pos::new(HPos::Center, VPos::Bottom));
    let (top, mut free_from) = (plot.y_range().end, 0.0);
    for (number, mark) in (1..).zip(&case.marks) {
        let at = scale.time(mark.at.0);
        if at >= free_from {
            free_from = at + NUMBER_WIDTH * scale.seconds;
            let text = Text::new(format!("{number}"), (0, -2), font.clone());
            plot.draw_series([EmptyElement::at((at, top)) + text])?;
        }
    }
    Ok(())
}

fn draw_legend(area: &Area, cases: &[&Case]) -> Result<()> {
    let mut keys = Vec::from(BANDS.map(|band| (band.label, band.colour, 12)));
    if cases.iter().any(|case| !case.replacements.is_empty()) {
        keys.extend([("SIGTERM", SIGTERM, 1), ("SIGKILL", SIGKILL, 3)]);
    }
    for key in cases.iter().flat_map(|case| &case.marks).map(key) {
        if !keys.contains(&key) {
            keys.push(key);
        }
    }
    let mut x = 72;
    for (label, colour, width) in keys {
        let width = width as i32;
        area.draw(&Rectangle::new([(x, 6), (x + width, 18)], colour.filled()))?;
        area.draw_text(
            label,
            &("sans-serif", 15).into_font().color(&INK),
            (x + width + 6, 7),
        )?;
        x += width + 7 * label.len() as i32 + 30;
    }
    Ok(())
}
