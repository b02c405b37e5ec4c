//! The built binary, through the real AWS SDK, against loopback fakes.

#![allow(clippy::unwrap_used, reason = "tests fail by panicking")]

mod cli;
#[cfg(feature = "aws")]
mod failures;
#[cfg(feature = "aws")]
mod faults;
#[cfg(feature = "aws")]
mod groups;
#[cfg(feature = "aws")]
mod handover;
#[cfg(feature = "aws")]
mod lifecycle;
#[path = "../support/mod.rs"]
mod support;
#[cfg(feature = "aws")]
mod wire;
