//! A real cluster-autoscaler on a real control plane, with the fake AWS and our binary.

#![allow(clippy::unwrap_used, clippy::panic, reason = "tests fail by panicking")]

mod case;
mod machines;
mod rig;
mod run;
mod stories;
mod workloads;

use std::env;
use std::fmt::Display;
use std::path::PathBuf;
use std::process::ExitCode;

use case::Case;
use clap::Parser;
use futures::{StreamExt, stream};
use run::Outcome;
use stories::{Ending, Plot};

#[derive(Parser)]
struct Options {
    /// A cluster-autoscaler binary with the AWS provider, or the Cluster API one for those cases
    #[arg(long, env = "AUTOSCALER_BINARY")]
    autoscaler: PathBuf,
    /// Its release, such as 1.36.1
    #[arg(long, env = "AUTOSCALER_VERSION")]
    version: String,
    /// Cluster API's core controller, which then needs `MACHINE_CRDS`. It is otherwise played
    #[arg(long, env = "CLUSTER_API_BINARY")]
    cluster_api: Option<PathBuf>,
    #[arg(long, default_value_t = 3)]
    runs: u32,
    /// Each run takes about 500 MiB, and mostly sleeps
    #[arg(long, default_value_t = 8)]
    parallel: usize,
    /// Each of our reads of the cloud is up to this many seconds late
    #[arg(long, default_value_t = 5)]
    read_lag: u8,
    /// Run only the cases whose names contain one of these. `$` stands for the end of a name
    only: Vec<String>,
}

#[tokio::main]
async fn main() -> ExitCode {
    spot_expander_testkit::install_crypto();
    let options = Options::parse();
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = |name: &&str| env::split_paths(&path).any(|dir| dir.join(name).is_file());
    let mut missing: Vec<_> = spot_expander_testkit::control_plane::PROGRAMS
        .iter()
        .filter(|name| !on_path(name))
        .map(|name| format!("{name} is not on PATH"))
        .collect();
    if !options.autoscaler.is_file() {
        missing.push(format!("AUTOSCALER_BINARY names no file: {}", options.autoscaler.display()));
    }
    let chosen = |name: String| {
        options.only.is_empty() || options.only.iter().any(|part| format!("{name}$").contains(part))
    };
    let cases: Vec<_> = Case::all().into_iter().filter(|case| chosen(case.to_string())).collect();
    let plots: Vec<_> = Plot::ALL.into_iter().filter(|plot| chosen(plot.to_string())).collect();
    let machines: Vec<_> =
        machines::Case::ALL.into_iter().filter(|case| chosen(case.to_string())).collect();
    let total = cases.len() + plots.len() + machines.len();
    if total == 0 || options.runs == 0 {
        missing.push("no case was chosen".into());
    }
    if !missing.is_empty() {
        eprintln!("nothing was run: {}", missing.join("; "));
        return ExitCode::FAILURE;
    }

    let failovers = failovers(&options, &cases).await;
    let mut stories = endings(&options, &plots, stories::tell).await;
    stories.extend(endings(&options, &machines, machines::run).await);
    println!("\ncluster-autoscaler {}", options.version);
    let mut failed = 0;
    for (header, rows) in [
        (
            "| Case | Failover, s | Failure known after, s | Lost | Surplus | Verdict |\n|---|---|---|---|---|---|",
            failovers,
        ),
        ("| Case | Each run |\n|---|---|", stories),
    ] {
        if !rows.is_empty() {
            println!("\n{header}");
        }
        for (row, passed) in rows {
            println!("{row}");
            failed += usize::from(!passed);
        }
    }
    println!("\n{} passed, {failed} failed", total - failed);
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Each one's row of the table, and whether it passed.
async fn endings<P: Copy + Display>(
    options: &Options,
    plots: &[P],
    tell: impl AsyncFn(&Options, P) -> (Ending, String),
) -> Vec<(String, bool)> {
    let runs = plots.iter().flat_map(|plot| (1..=options.runs).map(move |number| (*plot, number)));
    let runs = stream::iter(runs).map(async |(plot, number)| {
        let (ending, timeline) = tell(options, plot).await;
        println!("\n{plot}, run {number}\n{timeline}");
        ending
    });
    let endings: Vec<_> = runs.buffered(options.parallel).collect().await;
    let rows = plots.iter().zip(endings.chunks(options.runs as usize)).map(|(plot, endings)| {
        let texts: Vec<_> = endings.iter().map(|(Ok(text) | Err(text))| text.as_str()).collect();
        (format!("| {plot} | {} |", texts.join("; ")), endings.iter().all(Result::is_ok))
    });
    rows.collect()
}

async fn failovers(options: &Options, cases: &[Case]) -> Vec<(String, bool)> {
    let runs = cases.iter().flat_map(|case| (0..options.runs).map(move |number| (*case, number)));
    let runs = stream::iter(runs).map(async |(case, number)| {
        let outcome = run::run(options, case, number).await;
        println!("\n{case}, run {}\n{}", number + 1, outcome.timeline);
        (case, number, outcome)
    });
    let mut outcomes: Vec<_> = runs.buffer_unordered(options.parallel).collect().await;
    outcomes.sort_by_key(|(_, number, _)| *number);

    let rows = cases.iter().map(|case| {
        let runs: Vec<_> =
            outcomes.iter().filter(|(of, ..)| of == case).map(|(.., outcome)| outcome).collect();
        let column = |cell: &dyn Fn(&Outcome) -> Option<String>| {
            runs.iter().map(|run| cell(run).unwrap_or("–".into())).collect::<Vec<_>>().join(", ")
        };
        let fault = case.fault(&runs, options);
        let row = format!(
            "| {case} | {} | {} | {} | {} | {} |",
            column(&|run| Some(
                run.failover
                    .map_or(format!(">{}", run::LONGEST.as_secs()), |time| format!("{time:.0}"))
            )),
            column(&|run| run.detection.map(|time| format!("{time:.1}"))),
            column(&|run| run.settled.map(|end| end.lost.to_string())),
            column(&|run| run.settled.map(|end| end.surplus.to_string())),
            fault.unwrap_or("ok"),
        );
        (row, fault.is_none())
    });
    rows.collect()
}
