//! What has happened, and what it cost.
//!
//! The engine tells the [`Recorder`], which keeps the [`Decisions`] and the ledger and turns each
//! thing into one [`EngineEvent`]. The log, the metrics, each [`KubeEvent`] and the [`Journal`]
//! behind `explain` are made from those events alone.

mod accounts;
mod decision;
mod event;
mod format;
mod journal;
mod kube_event;
mod pending;
mod plans;
mod recorder;
mod savings;
mod shared;

pub use accounts::SharedLedger;
pub use decision::{Decision, Decisions};
pub use event::EngineEvent;
pub use journal::{Journal, StoryLine, Subject};
pub use kube_event::{KubeEvent, Throttle};
pub use pending::{Pending, PendingPods, PodEvent, PodIdentity, Waiting};
pub use plans::RebalanceStatus;
pub(crate) use recorder::Recorder;
pub(crate) use shared::Archivist;
pub use shared::{Occasion, SharedRecord};
