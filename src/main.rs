//! Makes stock cluster-autoscaler spot-first. docs/architecture.md is the map.

mod admin;
mod cli;
mod cloud;
mod cluster;
mod config;
mod control;
mod expander;
mod model;
mod policy;
mod sim;
mod state;

fn main() -> std::process::ExitCode {
    cli::run()
}
