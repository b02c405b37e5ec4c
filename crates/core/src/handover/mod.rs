//! Hand-over: when a raise fails, raise the request's next best option ourselves.
//!
//! The [`StateMachine`] plans one raise, records it, has it saved, and only then has it sent. Since
//! cluster-autoscaler doesn't know of it, [`reply`](crate::pick::Picker::reply) holds until it does.
//! docs/handover.md has the rules and the races that remain.
//!
//! On Cluster API and Gardener we raise nothing, and take the failed request back in [`Step`]s.

mod intent;
mod limits;
mod machine;
mod plan;
mod raise;
mod rule;
mod shared;
mod withdrawal;

pub use machine::*;
pub use raise::*;
pub use rule::RaiseRule;
pub use shared::SharedHolds;
pub use withdrawal::Step;

#[cfg(test)]
mod hazards;
#[cfg(test)]
mod shapes;
#[cfg(test)]
mod tests;
