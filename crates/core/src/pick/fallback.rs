//! Whether on-demand nodes are a fallback, and what that costs.

use super::pricing::Pricer;
use super::{Demotion, Picker, Ranked};
use crate::model::{Candidate, CapacityType, GroupId, ScaleUpRequest, TimestampExt};
use crate::state::GroupState;

impl Picker<'_> {
    /// Whether on-demand nodes for this request would be a fallback, rather than the best buy.
    pub fn spot_has_failed(self, request: &ScaleUpRequest, ranking: &[Ranked]) -> bool {
        // Cluster-autoscaler doesn't offer a group at all during its own backoff.
        let unoffered_for = self.state.autoscaler.flags.node_group_backoff.max;
        let withheld = |tracked: &GroupState| {
            tracked
                .last_failure
                .as_ref()
                .is_some_and(|last| self.now.after(last.at) < unoffered_for)
                && tracked.group.buys(CapacityType::Spot)
                && request.candidate(&tracked.group.id).is_none()
        };
        let has_failed = |option: &Ranked| {
            option.is_passed_over() && option.demotion != Some(Demotion::OverShare)
                || option.risk > 0.0
        };
        ranking.iter().any(|option| option.is_spot() && has_failed(option))
            || self.state.groups.values().any(withheld)
    }

    /// What the fallback machines cost an hour over the same ones on spot.
    pub fn fallback_premium(self) -> f64 {
        self.state
            .fallbacks
            .groups()
            .map(|id| self.premium(id))
            .fold(0.0, |sum, premium| sum + premium)
    }

    /// The same for one machine of a group.
    pub fn premium(self, group: &GroupId) -> f64 {
        Pricer::new(self, &Candidate::new(group.clone(), 1), 0.0).premium()
    }
}
