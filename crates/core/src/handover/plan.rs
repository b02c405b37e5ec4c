//! Whether to raise a group, which, and by how much.

use std::collections::HashSet;

use displaydoc::Display;

use super::RaiseRule;
use crate::model::{
    Candidate, FailureClass, GroupId, PodKey, PodSet, ScaleUpRequest, TimestampExt,
};
use crate::pick::{GroupHealth, Picker, Ranked};
use crate::state::{Attempt, GRACE, Outcome, ScaleUp, State};

/// What to do for some pods that a failed raise has left without a node.
#[derive(Clone, Debug, PartialEq)]
pub struct PlannedRaise {
    pub(super) scale_up: usize,
    pub(super) pods: PodSet,
    pub failed: GroupId,
    /// Every group of the request. The plan is only as good as our last read of them.
    pub involves: Vec<GroupId>,
    pub raise: Result<Raise, DeclineReason>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Raise {
    pub group: GroupId,
    pub from: u32,
    pub to: u32,
    pub(super) work: f64,
    pub redo: bool,
}

/// Why pods are left to cluster-autoscaler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
pub enum DeclineReason {
    /// the request is older than handover.maxRequestAge
    OldRequest,
    /// its pods are no longer pending
    PodsGone,
    /// our raise was undone twice
    ResetTwice,
    /// handover.maxNodesPerHour is used up
    HourlyCap,
    /// no other option of the request may be raised
    NoTarget,
}

/// `pending` is the cluster's unscheduled pods, where that could be read.
pub fn next_raise(picker: Picker<'_>, pending: Option<&HashSet<PodKey>>) -> Option<PlannedRaise> {
    picker.state.scale_ups.iter().enumerate().find_map(|(index, scale_up)| {
        let mut taken = &scale_up.superseded | &scale_up.declined;
        scale_up.attempts.iter().rev().find_map(|attempt| {
            let pods = &attempt.pods - &taken;
            taken |= &attempt.pods;
            let planner = Planner { picker, scale_up, attempt };
            let missing = planner.due().filter(|_| !pods.is_empty())?;
            let (pods, raise) = match planner.plan(&pods, missing, pending) {
                Ok(found) => found.map(|(pods, raise)| (pods, Ok(raise)))?,
                Err(reason) => (pods, Err(reason)),
            };
            let involves =
                scale_up.request.candidates.iter().map(|one| one.group.clone()).collect();
            Some(PlannedRaise {
                scale_up: index,
                pods,
                failed: attempt.group.clone(),
                involves,
                raise,
            })
        })
    })
}

struct Planner<'a> {
    picker: Picker<'a>,
    scale_up: &'a ScaleUp,
    attempt: &'a Attempt,
}

impl Planner<'_> {
    /// The attempt's missing nodes, once the cloud can't be expected to bring them.
    fn due(&self) -> Option<u32> {
        let tracked = self.picker.state.groups.get(&self.attempt.group)?;
        let missing = self.attempt.missing(&tracked.group, self.picker.state.ready.as_ref());
        let hopeless = || match self.attempt.outcome {
            Outcome::Failed { at, class, .. } if self.picker.now.after(at) < GRACE => {
                let (exclusion, _) = self.picker.launch_evidence(tracked, missing);
                class != FailureClass::Transient && exclusion.is_some()
            }
            _ => true,
        };
        (missing > 0 && hopeless()).then_some(missing)
    }

    /// `Ok(None)` is "not yet".
    fn plan(
        &self,
        pods: &PodSet,
        missing: u32,
        pending: Option<&HashSet<PodKey>>,
    ) -> Result<Option<(PodSet, Raise)>, DeclineReason> {
        let Self { picker: picker @ Picker { state, settings, now }, scale_up, attempt } = *self;
        let request = &scale_up.request;
        let redo = matches!(attempt.outcome, Outcome::Withdrawn { .. });
        let waiting =
            pods & request.pods_where(|pod| pending.is_none_or(|all| all.contains(&pod.key)));
        let allowance =
            settings.handover.nodes_per_hour.saturating_sub(state.raises.nodes_this_hour(now));
        if now.after(scale_up.asked_at) > settings.handover.request_age {
            return Err(DeclineReason::OldRequest);
        } else if waiting.is_empty() {
            return Err(DeclineReason::PodsGone);
        } else if redo && attempt.ours.is_some_and(|write| write.redo) {
            return Err(DeclineReason::ResetTwice);
        } else if allowance == 0 {
            return Err(DeclineReason::HourlyCap);
        }

        // The part of any of these pods' work that is both paid for and missing.
        let share = attempt.work / request.work(&attempt.pods) * f64::from(missing)
            / f64::from(attempt.nodes);
        let work_for = |hosted: &PodSet| {
            (request.work(&(hosted & pods)) * share).min(request.work(&(hosted & &waiting)))
        };
        let candidates = request.candidates.iter().filter_map(|option| {
            let needed = nodes_for(work_for(&option.pods), option, request);
            let nodes = needed.min(self.room(option)?).min(allowance);
            let hosted = &option.pods & pods;
            let fitting = (hosted.len() * u64::from(nodes)).div_ceil(needed.into());
            let pods: PodSet = hosted.iter().take(fitting as usize).collect();
            (!pods.is_disjoint(&waiting)).then(|| Candidate { nodes, pods, ..option.clone() })
        });
        let remainder =
            ScaleUpRequest { pods: request.pods.clone(), candidates: candidates.collect() };
        let ranking = picker.rank_within(settings.handover.attempts, &remainder);
        let best = self.choose(ranking).ok_or(DeclineReason::NoTarget)?;

        let from =
            self.picker.state.group(&best.group).ok_or(DeclineReason::NoTarget)?.size.desired;
        let raise = Raise {
            from,
            to: from + best.nodes,
            work: work_for(&best.pods),
            redo,
            group: best.group,
        };
        Ok((!self.has_write_in_flight(&raise.group)).then_some((best.pods, raise)))
    }

    fn choose(&self, mut ranking: Vec<Ranked>) -> Option<Ranked> {
        let Self { picker: picker @ Picker { state, settings, .. }, scale_up, attempt } = *self;
        let may_linger = state.lingering_nodes() < settings.handover.lingering_nodes;
        let patient =
            |one: &Ranked| picker.waits_for_spot_until(&scale_up.request, &one.pods).is_some();
        ranking.retain(|one| {
            one.is_usable()
                && one.health != GroupHealth::Unread
                && if one.is_spot() { may_linger } else { !patient(one) }
        });
        // Another failure of this kind would be ours, and would linger as long.
        if matches!(attempt.outcome, Outcome::Failed { lingers: true, .. })
            && !ranking.iter().all(Ranked::is_spot)
        {
            ranking.retain(|one| !one.is_spot());
        }
        picker.winners(ranking, &scale_up.request).into_iter().next()
    }

    /// How far the option's group may be raised, if at all.
    fn room(&self, option: &Candidate) -> Option<u32> {
        let group = self.picker.state.group(&option.group)?;
        let failed =
            |one: &Attempt| one.group == group.id && matches!(one.outcome, Outcome::Failed { .. });
        if group.size.weighted
            || group.instances.is_none()
            || !RaiseRule::under(&self.picker.state.autoscaler).allows(group)
            || self.scale_up.refused.contains(&group.id)
            || self.scale_up.attempts.iter().any(failed)
        {
            return None;
        }
        let its_max = match &self.picker.state.autoscaler.maxima {
            Some(maxima) => maxima.get(&group.id).copied().unwrap_or(u32::MAX),
            // It offers no more than fits under its own maximum, so that is at least this.
            None => self.scale_up.sizes.get(&group.id)?.saturating_add(option.nodes),
        };
        Some(its_max.min(group.size.max).saturating_sub(group.size.desired))
    }

    /// Sizes are absolute, so a write of ours could undo one that no read has shown yet.
    fn has_write_in_flight(&self, group: &GroupId) -> bool {
        let scale_ups = &self.picker.state.scale_ups;
        scale_ups.iter().any(|scale_up| scale_up.named.contains(group))
            || scale_ups.attempts().any(|attempt| attempt.group == *group && attempt.is_in_doubt())
    }
}

/// The nodes of `option` that `work` needs. It errs low: cluster-autoscaler asks again for what is
/// left over, but nobody takes back what is surplus.
fn nodes_for(work: f64, option: &Candidate, request: &ScaleUpRequest) -> u32 {
    let all = option.pods.len().max(1);
    let pods = ((work / request.work(&option.pods) * all as f64 + 1e-6) as u64).max(1);
    if pods >= all { option.nodes } else { pods.div_ceil(all.div_ceil(option.nodes.into())) as u32 }
}

impl State {
    /// Nodes of our own failed raises that the cloud is still asked for, and may yet launch.
    pub fn lingering_nodes(&self) -> u32 {
        let failed =
            |one: &&Attempt| one.ours.is_some() && matches!(one.outcome, Outcome::Failed { .. });
        let missing = |one: &Attempt| {
            Some(one.missing(&self.groups.get(&one.group)?.group, self.ready.as_ref()))
        };
        self.scale_ups.attempts().filter(failed).filter_map(missing).sum()
    }
}
