//! Every loop. Each reads or writes through an adapter, tells the engine, and runs until the
//! process ends.

pub mod autoscaler;
pub mod availability;
pub mod certificates;
pub mod events;
pub mod groups;
pub mod handover;
pub mod interruptions;
mod intervals;
pub mod ledger;
pub mod nodes;
pub mod pending;
pub mod persist;
mod poller;
mod prices;
pub mod publish;
mod rate_limiter;
pub mod rebalance;
pub mod reload;
pub mod reservations;
pub mod selectors;
pub mod withdrawal;

pub use poller::Poller;
