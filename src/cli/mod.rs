//! The subcommands.

mod check;
mod classify;
mod clear;
mod demo;
mod doctor;
mod explain;
mod generate;
mod inspect;
mod layout;
mod leader;
mod plan;
mod plot;
mod report;
mod runtime;
mod serve;
mod simulate;
mod status;
mod survey;
mod trial_launch;
mod uninstall;

use std::io;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser};
use clap_complete::Shell;

use self::runtime::block_on;

#[derive(Debug, Parser)]
#[command(version, about, max_term_width = 100)]
enum Command {
    /// Before installing: show the groups, what would return or consolidate, and what that saves
    Plan(Box<plan::Plan>),
    /// Add us to cluster-autoscaler's Helm values, or print a patch for the one that runs
    Generate(generate::Generate),
    /// Check a config file, or Helm values that hold one, with no cloud and no cluster
    Check {
        #[arg(value_name = "FILE")]
        file: PathBuf,
    },
    /// Answer cluster-autoscaler's --expander=grpc calls
    Serve(Box<serve::Serve>),
    /// Check permissions, groups and cluster-autoscaler's flags, and name each fix
    Doctor(Box<doctor::Doctor>),
    /// Show a running server's groups, prices and backoffs, and any drains and floors
    Status(inspect::Inspect),
    /// Show a running server's latest decisions, or the story of one pod or node
    Explain(explain::Explain),
    /// Show what the fleet has cost and saved, as a table, JSON, CSV or a page with plots
    Report(report::ReportFlags),
    /// End a running server's backoff on a group, once you have mended its cause
    Clear(clear::Clear),
    /// Undo what a stopped server has left in the cluster
    Uninstall(uninstall::Uninstall),
    /// Watch a spot outage play out on a simulated cloud; needs no account and no cluster
    Demo,
    /// Compare policies on spot traces or a scenario: what each would cost, and how long pods wait
    Simulate(Box<simulate::Simulate>),
    /// Show the class, scope and backoff that a cloud's error text leads to
    Classify(classify::Classify),
    /// Do nothing until stopped; placeholder pods run this
    Sleep,
    /// Print a shell's completion script
    Completions { shell: Shell },
}

#[must_use]
pub fn run() -> ExitCode {
    let matches = command_line().get_matches();
    let command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    // Fails only if a provider is installed already.
    crate::store::crypto_provider().install_default().ok();
    let result = match command {
        Command::Serve(serve) => block_on(serve.run()),
        Command::Status(server) => block_on(server.show(status::ROUTE, status::render)),
        Command::Explain(explain) => block_on(explain.run()),
        Command::Report(report) => block_on(report.run()),
        Command::Plan(plan) => block_on(plan.run()),
        Command::Generate(generate) => block_on(generate.run()),
        Command::Check { file } => check::run(&file),
        Command::Doctor(doctor) if doctor::lacks_cloud(&matches) => {
            block_on(doctor.run_in_leader())
        }
        Command::Doctor(doctor) => block_on(doctor.run()),
        Command::Clear(clear) => block_on(clear.run()),
        Command::Completions { shell } => completions(shell),
        Command::Simulate(simulate) => simulate.run(),
        Command::Uninstall(flags) => block_on(uninstall::run(flags)),
        Command::Sleep => loop {
            std::thread::park();
        },
        Command::Demo => block_on(demo::run()),
        Command::Classify(classify) => classify.run(),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Every flag has a variable, and a switch's may say `yes` or `1`.
fn command_line() -> clap::Command {
    let with_variable = |flag: Arg| {
        let Some(name) = flag.get_long() else { return flag };
        let variable = format!("SPOT_EXPANDER_{}", name.to_uppercase().replace('-', "_"));
        let switch = matches!(flag.get_action(), ArgAction::SetTrue);
        if switch { flag.value_parser(BoolishValueParser::new()) } else { flag }.env(variable)
    };
    Command::command().mut_subcommands(|subcommand| subcommand.mut_args(with_variable))
}

fn completions(shell: Shell) -> anyhow::Result<()> {
    // Through a buffer, since the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command_line(), env!("CARGO_PKG_NAME"), &mut script);
    Ok(io::stdout().write_all(&script)?)
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn every_flag_has_its_variable_and_its_row_in_the_docs() {
        let page = include_str!("../../docs/configuration.md");
        let command = command_line();
        for flag in command.get_subcommands().flat_map(clap::Command::get_arguments) {
            let Some(name) = flag.get_long() else { continue };
            let variable = format!("SPOT_EXPANDER_{}", name.to_uppercase().replace('-', "_"));
            assert_eq!(flag.get_env(), Some(variable.as_ref()));
            assert!(page.contains(&format!("`--{name}")), "--{name} is not documented");
        }
    }
}
