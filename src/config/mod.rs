//! Flags and files, into validated settings and scenarios. docs/configuration.md is the reference.

mod file;
mod flags;
mod nodes;
mod ranking;
pub mod scenario;
pub mod traces;
mod values;
mod yaml;

pub use file::{load, settings_in};
pub use flags::{CloudName, ClusterFlags, LogFlags, LogFormat, ServeFlags, StateDir, Switches};
pub use yaml::read;
