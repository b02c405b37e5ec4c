//! From a ranking to a reply, which is empty only for a deliberate and bounded hold.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;

use super::{Demotion, GroupHealth, HoldCause, Picker, Ranked, Upcoming};
use crate::model::{GroupId, PodKey, ScaleUpRequest, TimestampExt};
use crate::state::{Attempt, Outcome};

/// New pods wait this long behind held ones at most.
const MIXED_HOLD: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hold {
    pub cause: HoldCause,
    /// When it ends at the latest.
    pub until: Timestamp,
}

impl Picker<'_> {
    /// Marks the options that must not be taken now. Returns those to name, or the hold to make.
    pub fn reply(
        self,
        ranking: &mut [Ranked],
        request: &ScaleUpRequest,
        upcoming: &Upcoming,
    ) -> Result<Vec<Ranked>, Hold> {
        let Self { state, settings, now } = self;
        let can_hold = state.autoscaler.honours_holds();
        let real = request.pods_where(|pod| !pod.placeholder);
        let provided_for = LazyCell::new(|| self.placeholders_provided_for());
        let unknown = |group: &GroupId| {
            state.raises.unknown_to_autoscaler(group, &state.autoscaler.flags, now)
        };
        let mut guarded = HashMap::new();
        for (group, (_, until)) in
            ranking.iter().filter_map(|one| Some((&one.group, unknown(&one.group)?)))
        {
            for similar in
                request.with_similar(vec![group.clone()], state.autoscaler.balancing.as_ref())
            {
                guarded
                    .entry(similar)
                    .and_modify(|latest| *latest = until.max(*latest))
                    .or_insert(until);
            }
        }
        let mut first_hold = None;
        for option in ranking.iter_mut() {
            let coming = self.coming(option, request, &upcoming.held).filter(|until| now < *until);

            // With no way to hold, the least harm is for it to write, from its stale cache, a size that
            // is at least ours.
            if !can_hold
                && coming.is_some()
                && unknown(&option.group).is_some_and(|(ours, _)| ours <= option.nodes)
                && option.is_usable()
            {
                return Ok(vec![option.clone()]);
            }
            let waiting = self.waits_for_spot_until(request, option);
            let unwanted = !option.pods.is_empty()
                && option.pods.is_disjoint(&real)
                && (!real.is_empty()
                    || option.health != GroupHealth::Healthy
                    || option.spot_nodes < option.nodes
                    || option.demotion == Some(Demotion::OverShare)
                    || request.pods_in(&option.pods).any(|pod| provided_for.contains(&pod.key)));
            let holds = [
                (HoldCause::NodesComing, coming.filter(|_| can_hold)),
                (HoldCause::JustRaised, guarded.get(&option.group).copied()),
                (HoldCause::WaitingForSpot, waiting),
                (HoldCause::Placeholders, unwanted.then(|| now.plus(settings.reserve_timeout()))),
            ];
            if let Some(hold) =
                holds.into_iter().find_map(|(cause, until)| Some(Hold { cause, until: until? }))
            {
                // Real pods are never held for a placeholder's sake.
                if hold.cause != HoldCause::Placeholders || real.is_empty() {
                    first_hold.get_or_insert(hold);
                }
                option.demotion = Some(Demotion::Held(hold.cause));
            }
        }
        let is_free = |option: &&Ranked| !matches!(option.demotion, Some(Demotion::Held(_)));
        let free: Vec<_> = ranking.iter().filter(is_free).cloned().collect();
        match first_hold {
            Some(hold) if can_hold && !free.iter().any(Ranked::is_usable) => Err(hold),
            _ if free.is_empty() => Ok(ranking.iter().take(1).cloned().collect()),
            _ => Ok(self.winners(free, request)),
        }
    }

    /// Until when the option is held for pods whose nodes are coming. It is taken whole, so any other
    /// pods in it are held too. If we can't buy for those ourselves, they don't wait for long.
    fn coming(
        self,
        option: &Ranked,
        request: &ScaleUpRequest,
        covered: &HashMap<PodKey, Timestamp>,
    ) -> Option<Timestamp> {
        let state = self.state;
        let pods = || request.pods_in(&option.pods);
        let until = *pods().filter_map(|pod| covered.get(&pod.key)).max()?;
        let others = pods().filter(|pod| !covered.contains_key(&pod.key));
        let limit = MIXED_HOLD.saturating_sub(state.autoscaler.flags.scan_interval);
        let patience = others.map(|pod| {
            state.waits.of(pod.key).map_or(Timestamp::MIN, |wait| wait.unanswered_since.plus(limit))
        });
        Some(patience.fold(until, Timestamp::min))
    }

    /// When the first of the option's pods stops waiting for spot, if all would rather wait than pay for it.
    pub fn waits_for_spot_until(
        self,
        request: &ScaleUpRequest,
        option: &Ranked,
    ) -> Option<Timestamp> {
        if option.is_spot() || option.is_prepaid() {
            return None;
        }
        let deadlines = request.pods_in(&option.pods).map(|pod| {
            let wait = self.state.waits.of(pod.key)?;
            Some(wait.since.plus(wait.patience?))
        });
        deadlines
            .min()
            .flatten()
            .filter(|until| self.now < *until && self.state.autoscaler.honours_holds())
    }

    /// Those whose nodes are joining. Until we have labelled a node, cluster-autoscaler sees no
    /// room on it for a placeholder, and would buy another.
    fn placeholders_provided_for(self) -> HashSet<PodKey> {
        let is_joining = |attempt: &&Attempt| match attempt.outcome {
            Outcome::Pending => self.now.after(attempt.at) < self.settings.launch_timeout,
            Outcome::Filled { at } => {
                self.now.after(at) < self.state.autoscaler.flags.sees_nodes_within()
            }
            Outcome::Failed { .. } | Outcome::Withdrawn { .. } => false,
        };
        let pods = self.state.scale_ups.iter().flat_map(|scale_up| {
            let joining = scale_up.attempts.iter().filter(is_joining);
            joining.flat_map(|attempt| scale_up.request.pods_in(&attempt.pods))
        });
        pods.filter(|pod| pod.placeholder).map(|pod| pod.key).collect()
    }
}

#[cfg(test)]
mod tests;
