//! Flags and the YAML file, into validated settings. docs/configuration.md is the reference.

mod file;
mod flags;
mod values;

pub use flags::{CloudName, LogFlags, LogFormat, ServeFlags};

use crate::{control::Intervals, policy::Settings};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    pub settings: Settings,
    pub intervals: Intervals,
}
