//! Whether to raise a group, which, and by how much.

use std::collections::HashSet;

use super::limits::cluster_room;
use super::{DeclineReason, Raise, RaiseRule, WriteKind};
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
    /// The groups that it chooses among. The plan is only as good as our last read of them.
    pub involves: Vec<GroupId>,
    pub raise: Result<Raise, DeclineReason>,
}

/// `pending` is the cluster's unscheduled pods, where there is a cluster that we may read.
pub fn next_raise(picker: Picker<'_>, pending: Option<&HashSet<PodKey>>) -> Option<PlannedRaise> {
    let mut own =
        picker.state.scale_ups.iter().enumerate().filter(|(_, scale_up)| !scale_up.adopted);
    own.find_map(|(index, scale_up)| {
        let mut taken = scale_up.declined.clone();
        let attempts = scale_up.attempts.iter().rev();
        let mut planners = attempts.map(|attempt| Planner { picker, scale_up, attempt });
        let repair = planners
            .clone()
            .find_map(|planner| Some((planner.attempt, PodSet::new(), Ok(planner.repair()?))));
        let (attempt, pods, raise) = repair.or_else(|| {
            planners.find_map(|planner| {
                let pods = &planner.attempt.pods - &taken;
                taken |= &planner.attempt.pods;
                let missing = planner.due().filter(|_| !pods.is_empty())?;
                match planner.plan(&pods, missing, pending) {
                    Ok(found) => found.map(|(pods, raise)| (planner.attempt, pods, Ok(raise))),
                    Err(reason) => Some((planner.attempt, pods, Err(reason))),
                }
            })
        })?;
        let failed = attempt.group.clone();
        let options = scale_up.request.candidates.iter().map(|option| option.group.clone());
        let mut involves: Vec<_> = options.filter(|group| *group != failed).collect();
        involves.push(failed.clone());
        Some(PlannedRaise { scale_up: index, pods, failed, involves, raise })
    })
}

struct Planner<'a> {
    picker: Picker<'a>,
    scale_up: &'a ScaleUp,
    attempt: &'a Attempt,
}

impl Planner<'_> {
    /// Machines of ours that the size no longer covers are about to be terminated. If they are
    /// protected, cluster-autoscaler's next raises would launch nothing instead.
    fn repair(&self) -> Option<Raise> {
        let Self { picker: Picker { state, settings, now }, scale_up, attempt } = *self;
        let write = attempt.ours.filter(|write| !write.unsent && !write.repaired && !write.void)?;
        let size = state.group(&attempt.group)?.size;
        let (from, to, group) = (size.desired, write.to.min(size.live), attempt.group.clone());
        let due = from < to
            && !settings.writes.is_read_only()
            && now.after(attempt.at) < settings.launch_timeout
            && (!scale_up.overtaken || state.groups.get(&group)?.is_settled_at(now))
            && state.scale_ups.iter().all(|scale_up| !scale_up.named.contains(&group));
        due.then_some(Raise { group, from, to, work: 0.0, redo: true, kind: WriteKind::Repair })
    }

    /// The attempt's missing nodes, once the cloud can't be expected to bring them.
    fn due(&self) -> Option<u32> {
        let tracked = self.picker.state.groups.get(&self.attempt.group)?;
        let missing = self.attempt.missing(&tracked.group, self.picker.state.ready.as_ref());
        let hopeless = || match self.attempt.outcome {
            Outcome::Failed { .. } if self.attempt.is_void() => true,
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
        if scale_up.overtaken {
            return Err(DeclineReason::Overtaken);
        } else if !pods.is_disjoint(&scale_up.superseded) {
            // It asks about as many pods as still need a node, and names any of those that are alike.
            return Err(DeclineReason::AskedAgain);
        } else if now.after(scale_up.asked_at) > settings.handover.request_age {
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
        let failed = state.group(&attempt.group).ok_or(DeclineReason::NoTarget)?;
        let (zonal, mut limited) = (request.pods_where(|pod| pod.zonal), false);
        let candidates = request.candidates.iter().filter_map(|option| {
            let group = state.group(&option.group)?;
            let mut hosted = &option.pods & pods;
            if group.zones != failed.zones {
                hosted -= &zonal;
            }
            let needed = nodes_for(work_for(&hosted), option, request);
            let (room, in_cluster) =
                (self.room(option)?, cluster_room(state, group, failed, missing));
            limited |= in_cluster == 0;
            let nodes = needed.min(room).min(in_cluster).min(allowance);
            let fitting = (hosted.len() * u64::from(nodes)).div_ceil(needed.into());
            let pods: PodSet = hosted.iter().take(fitting as usize).collect();
            (!pods.is_disjoint(&waiting)).then(|| Candidate { nodes, pods, ..option.clone() })
        });
        let remainder =
            ScaleUpRequest { pods: request.pods.clone(), candidates: candidates.collect() };
        let ranking = picker.rank_within(settings.handover.attempts, &remainder);
        let best = self.choose(ranking).ok_or(if limited {
            DeclineReason::ClusterLimit
        } else {
            DeclineReason::NoTarget
        })?;
        let target = state.groups.get(&best.group).ok_or(DeclineReason::NoTarget)?;
        let (from, kind) =
            (target.group.size.desired, picker.write_kind(&best.group, best.nodes, scale_up));
        let work = work_for(&best.pods);
        let raise = Raise { from, to: from + best.nodes, work, redo, kind, group: best.group };
        let ready = target.is_settled_at(now) && !self.has_write_in_flight(&raise.group);
        Ok(ready.then_some((best.pods, raise)))
    }

    fn choose(&self, mut ranking: Vec<Ranked>) -> Option<Ranked> {
        let Self { picker: picker @ Picker { state, settings, .. }, scale_up, attempt } = *self;
        // A new size that fails stays in force. With one such raise of ours for these pods, spot's
        // return costs no more spare nodes of ours than they needed.
        // So may the rest of a direct launch that fills partly, and that then counts as the one.
        let filled_partly = scale_up.attempts.windows(2).any(|parts| {
            parts[1].is_void() && !parts[0].is_void() && parts[0].group == parts[1].group
        });
        let may_linger = !filled_partly
            && state.lingering_nodes() < settings.handover.lingering_nodes
            && scale_up.attempts.iter().all(|attempt| state.lingering(attempt) == 0);
        let would_linger = |option: &Ranked| {
            option.is_spot()
                && (filled_partly
                    || picker.write_kind(&option.group, option.nodes, scale_up)
                        == WriteKind::Resize)
        };
        let waits = |option: &Ranked| {
            !option.is_spot()
                && picker.waits_for_spot_until(&scale_up.request, &option.pods).is_some()
        };
        ranking.retain(|option| {
            option.is_usable()
                && option.health != GroupHealth::Unread
                && !waits(option)
                && (may_linger || !would_linger(option))
        });
        // Another failure of this kind would be ours, and would linger as long.
        if matches!(attempt.outcome, Outcome::Failed { lingers: true, .. })
            && !ranking.iter().all(Ranked::is_spot)
        {
            ranking.retain(|option| !would_linger(option));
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
        self.scale_ups.attempts().map(|attempt| self.lingering(attempt)).sum()
    }

    fn lingering(&self, attempt: &Attempt) -> u32 {
        let failed = attempt.ours.is_some_and(|write| !write.void)
            && matches!(attempt.outcome, Outcome::Failed { .. });
        let group = self.group(&attempt.group).filter(|_| failed);
        group.map_or(0, |group| attempt.missing(group, self.ready.as_ref()))
    }
}
