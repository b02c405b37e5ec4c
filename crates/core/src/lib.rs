//! Every decision of spot-expander, as a function of what is known and `now`: no I/O, no clock.
//!
//! This crate promises no Rust API, and the binary pins it by exact version. Each module imports
//! only from those below it; docs/architecture.md is the map.
//!
//! ```text
//! engine → record → {doctor, handover, rebalance} → pick → state → settings → model
//! ```
#![allow(
    clippy::missing_errors_doc,
    clippy::must_use_candidate,
    clippy::return_self_not_must_use,
    clippy::implicit_hasher,
    reason = "these lints are for crates that promise an API"
)]

pub mod doctor;
pub mod engine;
pub mod handover;
pub mod inference;
pub mod model;
pub mod pick;
pub mod rebalance;
pub mod record;
pub mod settings;
pub mod state;
