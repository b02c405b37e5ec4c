//! What is known, and how each read changes it.
//!
//! [`Groups`] is the groups as last read. Their failures are [classified](classify) and become
//! [`Backoffs`]. [`Waits`] is how long each pod has been trying, and [`ScaleUps`] follows each
//! reply to its outcome.

mod attempt;
mod backoff;
mod ca_status;
pub mod classify;
mod fallbacks;
mod gap;
mod groups;
mod history;
mod interruptions;
mod labels;
mod ledger;
mod losses;
mod raises;
mod scale_up;
mod scale_ups;
mod waits;

use std::collections::{BTreeMap, BTreeSet, HashSet};

pub use attempt::*;
pub use backoff::*;
pub use ca_status::*;
pub use fallbacks::*;
pub use gap::*;
pub use groups::*;
pub use history::*;
pub use interruptions::*;
use jiff::Timestamp;
pub use labels::*;
pub use ledger::*;
pub use losses::*;
pub use raises::*;
pub use scale_up::*;
pub use scale_ups::*;
use serde::{Deserialize, Serialize};
pub use waits::*;

use crate::model::{
    AutoscalerInfo, GroupId, InstanceId, NodeGroup, PriceBook, Reservation, is_default,
};

/// Everything that a decision may rest on. This is also the content of the state file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    #[serde(rename = "fleet")]
    pub groups: Groups,
    pub prices: PriceBook,
    pub backoffs: Backoffs,
    pub scale_ups: ScaleUps,
    pub waits: Waits,
    pub raises: Raises,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fallbacks: Fallbacks,
    #[serde(default, skip_serializing_if = "is_default")]
    pub interruptions: Interruptions,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ledger: Ledger,
    #[serde(skip)]
    pub labels: SeenLabels,
    /// Capacity that the account has reserved, as last read.
    #[serde(skip)]
    pub reservations: Vec<Reservation>,
    #[serde(skip)]
    pub autoscaler: AutoscalerInfo,
    /// From its status config map.
    #[serde(skip)]
    pub ca_status: BTreeMap<GroupId, CaGroupStatus>,
    /// The machines that have a Node that takes pods; `None` while no cluster can be read.
    #[serde(skip)]
    pub ready: Option<HashSet<InstanceId>>,
    /// Those whose Node is Ready, and waits for its GPUs or for a start-up taint to go.
    #[serde(skip)]
    pub starting: HashSet<InstanceId>,
    /// When cluster-autoscaler last asked this process, with hand-over on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub asked_at: Option<Timestamp>,
    /// When pods last found spot after several failed attempts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub long_search_at: Option<Timestamp>,
    /// When our role was last denied a direct launch.
    #[serde(skip)]
    pub launch_denied_at: Option<Timestamp>,
    /// The groups that our published priorities have below all usable ones.
    #[serde(skip)]
    pub published_last: BTreeSet<GroupId>,
}

impl State {
    pub fn nodes(&self) -> Nodes<'_> {
        Nodes {
            ready: self.ready.as_ref(),
            starting: &self.starting,
            flags: &self.autoscaler.flags,
        }
    }

    /// For people. See [`NodeGroup::name`].
    pub fn name_of<'a>(&'a self, id: &'a GroupId) -> &'a str {
        self.group(id).map_or(id.name(), NodeGroup::name)
    }

    pub fn group(&self, id: &GroupId) -> Option<&NodeGroup> {
        self.groups.get(id).map(|tracked| &*tracked.group)
    }
}
