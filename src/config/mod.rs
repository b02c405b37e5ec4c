//! Flags and files, into validated settings and scenarios. docs/configuration.md is the reference.

pub mod cluster_scenario;
mod file;
mod flags;
mod nodes;
mod ranking;
pub mod scenario;
pub mod traces;
mod values;
mod yaml;

pub use file::{ConfigError, load, mode_in, settings_in};
pub use flags::{
    CloudName, ClusterFlags, KubectlFlags, LogFlags, LogFormat, MachineFlags, ServeFlags, StateDir,
    Switches,
};
pub use ranking::priorities;
pub use yaml::{parse, read};
