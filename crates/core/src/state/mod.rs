//! What is known, and how each read changes it.
//!
//! [`Groups`] is the groups as last read. Their failures are [classified](classify) and become
//! [`Backoffs`]. [`Waits`] is how long each pod has been trying, and [`ScaleUps`] follows each
//! reply to its outcome.

mod attempt;
mod backoff;
mod boots;
mod ca_status;
mod calendar;
pub mod classify;
mod credits;
mod fallbacks;
mod groups;
mod history;
mod labels;
mod launch_timeout;
mod launches;
mod ledger;
mod losses;
mod nodes;
mod notices;
mod scale_up;
mod scale_ups;
mod usage;
mod waits;

use std::collections::BTreeSet;
use std::time::Duration;

pub use attempt::{Attempt, Outcome, Progress};
pub use backoff::{Backoff, Backoffs};
pub use boots::Boots;
pub use ca_status::{CaBackoff, CaGroupStatus, CaStatus, CaView, CachedSize};
pub use calendar::{Period, date_of};
pub use credits::{Credit, Credits};
pub use fallbacks::{Fallbacks, may_run};
pub use groups::{GroupState, Groups};
pub use history::History;
use jiff::Timestamp;
pub use labels::SeenLabels;
pub use launch_timeout::LaunchTimeouts;
pub use launches::{LaunchPermit, Launches, Obstacle};
pub use ledger::{Ledger, Observation, Slice};
pub use losses::{Loss, Losses};
pub use nodes::{Nodes, Readiness};
pub use notices::Notices;
pub use scale_up::{MAX_OPTIONS, ScaleUp};
pub use scale_ups::{Consequence, Filled, ScaleUps};
use serde::{Deserialize, Serialize};
pub use usage::{Cause, Savings, Tally, Usage};
pub use waits::{Wait, Waits};

use crate::model::{AutoscalerInfo, GroupId, NodeGroup, PriceBook, Reservation, is_default};
use crate::settings::Settings;

/// Everything that a decision may rest on, and the content of the state file. Each part guards its
/// own fields, and only the [`Engine`](crate::engine::Engine) can change any.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    #[serde(rename = "fleet")]
    pub(crate) groups: Groups,
    pub(crate) prices: PriceBook,
    pub(crate) backoffs: Backoffs,
    pub(crate) scale_ups: ScaleUps,
    pub(crate) waits: Waits,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) launches: Launches,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) boots: Boots,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) fallbacks: Fallbacks,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) losses: Losses,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) notices: Notices,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) ledger: Ledger,
    #[serde(skip)]
    pub(crate) labels: SeenLabels,
    /// Capacity that the account has reserved, as last read.
    #[serde(skip)]
    pub(crate) reservations: Vec<Reservation>,
    #[serde(skip)]
    pub(crate) autoscaler: AutoscalerInfo,
    #[serde(skip)]
    pub(crate) ca_status: CaView,
    #[serde(skip)]
    pub(crate) nodes: Nodes,
    /// When pods last found spot after several failed attempts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) long_search_at: Option<Timestamp>,
    /// The groups that our published priorities have below all usable ones.
    #[serde(skip)]
    pub(crate) published_last: BTreeSet<GroupId>,
}

impl State {
    pub fn groups(&self) -> &Groups {
        &self.groups
    }

    pub fn backoffs(&self) -> &Backoffs {
        &self.backoffs
    }

    pub fn waits(&self) -> &Waits {
        &self.waits
    }

    pub fn launches(&self) -> &Launches {
        &self.launches
    }

    pub fn boots(&self) -> &Boots {
        &self.boots
    }

    pub fn fallbacks(&self) -> &Fallbacks {
        &self.fallbacks
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn autoscaler(&self) -> &AutoscalerInfo {
        &self.autoscaler
    }

    pub fn knows_nodes(&self) -> bool {
        self.nodes.are_known()
    }

    pub fn ca_status(&self) -> &CaView {
        &self.ca_status
    }

    pub fn launch_timeout(&self, id: &GroupId, settings: &Settings) -> Duration {
        let timeouts =
            LaunchTimeouts::new(settings.launch_timeout, &self.autoscaler.flags, &self.boots);
        timeouts.launch_timeout(self.group(id))
    }

    /// For people. See [`NodeGroup::name`].
    pub fn name_of<'a>(&'a self, id: &'a GroupId) -> &'a str {
        self.group(id).map_or(id.name(), NodeGroup::name)
    }

    pub fn group(&self, id: &GroupId) -> Option<&NodeGroup> {
        self.groups.get(id).map(|tracked| &*tracked.group)
    }
}
