//! Which option to name.
//!
//! Each group has a [`GroupHealth`] and a price. [`Picker::rank`] orders a request's options by those and
//! by how long its pods have been trying. [`Picker::reply`] makes an answer of that
//! order, and [`priorities`] a config map.

mod assess;
mod bill;
mod expanders;
mod fallback;
mod health;
mod leftovers;
mod pools;
mod prepaid;
mod pricing;
pub mod priorities;
mod rank;
mod ranked;
mod reply;
mod search;
mod spread;
mod terms;
mod usage;

pub use expanders::Expanders;
pub use fallback::{fallback_premium, spot_has_failed};
pub use health::{Doubt, Exclusion, GroupHealth, Health, Reach};
pub use pools::{Evidence, Share};
pub use prepaid::{CommitmentUse, Prepaid};
pub use pricing::{Basis, NodePrice, Prices};
pub use rank::Picker;
pub use ranked::{Demotion, HoldCause, Ranked};
pub use reply::Hold;
pub use usage::hourly_usage;
pub(crate) use usage::usage_of;
