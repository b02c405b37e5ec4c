//! Whether to raise a group, which, and by how much.

use std::collections::HashSet;

use jiff::Timestamp;

use super::limits::cluster_room;
use super::{DeclineReason, Raise, RaiseRule, WriteKind};
use crate::model::{
    Candidate, CapacityType, FailureClass, GroupId, PodKey, PodSet, ScaleUpRequest, TimestampExt,
};
use crate::pick::{GroupHealth, Picker, Ranked};
use crate::state::{Attempt, GRACE, Gap, Outcome, READ_LAG, ScaleUp, State};

/// What to do for a [`Gap`].
#[derive(Clone, Debug, PartialEq)]
pub struct PlannedRaise {
    pub(super) scale_up: usize,
    pub(super) pods: PodSet,
    /// `None` for pods that we held.
    pub failed: Option<GroupId>,
    /// The groups that it chooses among. The plan is only as good as our last read of them.
    pub involves: Vec<GroupId>,
    pub raise: Result<Raise, DeclineReason>,
}

/// `pending` is the cluster's unscheduled pods, where there is a cluster that we may read.
pub fn next_raise(picker: Picker<'_>, pending: Option<&HashSet<PodKey>>) -> Option<PlannedRaise> {
    // Another process's raise is ours to repair once we have taken its place.
    let is_ours = |(_, scale_up): &(_, &ScaleUp)| {
        !scale_up.adopted || picker.state.asked_at > Some(scale_up.asked_at)
    };
    let scale_ups = || picker.state.scale_ups.iter().enumerate().filter(is_ours);
    let repair = scale_ups().find_map(|(index, scale_up)| {
        let mut attempts = scale_up.attempts.iter().rev();
        attempts.find_map(|attempt| {
            Some((index, Some(attempt), PodSet::new(), Ok(repair(picker, scale_up, attempt)?)))
        })
    });
    let (index, attempt, pods, raise) = repair.or_else(|| {
        let planners = scale_ups().flat_map(|(index, scale_up)| {
            scale_up.gaps(picker.state).map(move |gap| (index, Planner { picker, scale_up, gap }))
        });
        planners.filter(|(_, planner)| planner.is_due()).find_map(|(index, planner)| match planner
            .plan(pending)
        {
            Ok(found) => found.map(|(pods, raise)| (index, planner.gap.attempt, pods, Ok(raise))),
            Err(reason) => Some((index, planner.gap.attempt, planner.gap.pods, Err(reason))),
        })
    })?;
    let scale_up = picker.state.scale_ups.0.get(index)?;
    let failed = attempt.map(|attempt| attempt.group.clone());
    let options = scale_up.request.candidates.iter().map(|option| option.group.clone());
    let others = options.filter(|group| Some(group) != failed.as_ref());
    let involves = others.chain(failed.clone()).collect();
    Some(PlannedRaise { scale_up: index, pods, failed, involves, raise })
}

/// Machines of ours that the size no longer covers are about to be terminated. If they are
/// protected, cluster-autoscaler's next raises would launch nothing instead.
fn repair(
    Picker { state, settings, now }: Picker<'_>,
    scale_up: &ScaleUp,
    attempt: &Attempt,
) -> Option<Raise> {
    let write = attempt.ours.filter(|write| !write.unsent && !write.repaired && !write.void)?;
    let (group, tracked) = (&attempt.group, state.groups.get(&attempt.group)?);
    let from = tracked.group.size.desired;
    if from >= write.to.min(tracked.group.size.live) {
        return None;
    }
    let to = state.size_to_cover(&tracked.group);
    // Just after a restart, a read can be from before our own write.
    let due = tracked.has_caught_up_at(tracked.read_at)
        && !settings.writes.is_read_only()
        && now.after(attempt.at) < settings.launch_timeout
        && (!scale_up.overtaken || tracked.is_settled_at(now))
        && !state.has_write_in_flight(group, to);
    due.then(|| Raise {
        group: group.clone(),
        from,
        to,
        work: 0.0,
        redo: true,
        kind: WriteKind::Repair,
    })
}

struct Planner<'a> {
    picker: Picker<'a>,
    scale_up: &'a ScaleUp,
    gap: Gap<'a>,
}

impl Planner<'_> {
    /// Whether the cloud can no longer be expected to bring the missing nodes.
    fn is_due(&self) -> bool {
        let Some(attempt) = self.gap.attempt else { return true };
        let Some(tracked) = self.picker.state.groups.get(&attempt.group) else { return false };
        let doubted = |at: Timestamp| attempt.is_theirs() && tracked.read_at < at.plus(READ_LAG);
        match attempt.outcome {
            _ if self.scale_up.doubted_at.is_some_and(doubted) => false,
            // It has had its time, or left nothing to try again.
            Outcome::Failed { class: FailureClass::Unknown, .. } if attempt.replaces => true,
            Outcome::Failed { .. } if attempt.is_void() => true,
            Outcome::Failed { at, class, .. } if self.picker.now.after(at) < GRACE => {
                // A read of the group that is older than the failure would make too many seem missing.
                let unseen = tracked.last_failure.as_ref().is_some_and(|failure| {
                    failure.diagnosis.launched as usize > attempt.arrivals(&tracked.group).count()
                        && tracked.read_at < failure.at.plus(READ_LAG)
                });
                let (exclusion, _) = self.picker.launch_evidence(tracked, self.gap.missing);
                class != FailureClass::Transient && exclusion.is_some() && !unseen
            }
            _ => true,
        }
    }

    fn outcome(&self) -> Option<Outcome> {
        self.gap.attempt.map(|attempt| attempt.outcome)
    }

    /// `Ok(None)` is "not yet".
    fn plan(
        &self,
        pending: Option<&HashSet<PodKey>>,
    ) -> Result<Option<(PodSet, Raise)>, DeclineReason> {
        let Self { picker: picker @ Picker { state, settings, now }, scale_up, .. } = *self;
        let (request, &Gap { attempt, ref pods, missing, share, .. }) =
            (&scale_up.request, &self.gap);
        let redo = matches!(self.outcome(), Some(Outcome::Withdrawn { .. }));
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
        } else if redo && attempt.and_then(|attempt| attempt.ours).is_some_and(|write| write.redo) {
            return Err(DeclineReason::ResetTwice);
        } else if allowance == 0 {
            return Err(DeclineReason::HourlyCap);
        }

        let work_for = |hosted: &PodSet| {
            (request.work(&(hosted & pods)) * share).min(request.work(&(hosted & &waiting)))
        };
        let failed = attempt.and_then(|attempt| state.group(&attempt.group));
        let (zonal, mut limited) = (request.pods_where(|pod| pod.zonal), false);
        let candidates = request.candidates.iter().filter_map(|option| {
            let group = state.group(&option.group)?;
            let mut hosted = &option.pods & pods;
            if failed.is_none_or(|failed| group.zones != failed.zones) {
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
        // A new size that fails lingers, and then we try no other spot.
        let ends_now = remainder.candidates.iter().any(|option| {
            state.group(&option.group).is_some_and(|group| group.buys(CapacityType::Spot))
                && picker.write_kind(&option.group, option.nodes, scale_up) == WriteKind::Resize
        });
        let ranking = picker.rank_within(picker.handover_budget(ends_now), &remainder);
        let best = self.choose(ranking).ok_or(if limited {
            DeclineReason::ClusterLimit
        } else {
            DeclineReason::NoTarget
        })?;
        let target = state.groups.get(&best.group).ok_or(DeclineReason::NoTarget)?;
        let (from, kind) =
            (target.group.size.desired, picker.write_kind(&best.group, best.nodes, scale_up));
        let work = work_for(&best.pods);
        let raise = Raise {
            from,
            to: from + best.nodes * target.group.weight(),
            work,
            redo,
            kind,
            group: best.group,
        };
        let ready = target.is_settled_at(now) && !state.has_write_in_flight(&raise.group, 0);
        Ok(ready.then_some((best.pods, raise)))
    }

    fn choose(&self, mut ranking: Vec<Ranked>) -> Option<Ranked> {
        let Self { picker: picker @ Picker { state, settings, .. }, scale_up, .. } = *self;
        // A new size that fails stays in force. With one such raise of ours for these pods, spot's
        // return costs no more spare nodes of ours than they needed.
        // So may the rest of a direct launch that fills partly, and that then counts as the one.
        let filled_partly = scale_up.attempts.windows(2).any(|parts| {
            parts[1].is_void() && !parts[0].is_void() && parts[0].group == parts[1].group
        });
        // An old release that balances would wait for it, and then raise the next dry group all the same.
        let could_strand = !state.autoscaler.honours_holds()
            && state.autoscaler.balancing.is_some()
            && ranking.iter().all(Ranked::is_spot);
        let may_linger = !filled_partly
            && !could_strand
            && state.lingering_nodes() < settings.handover.lingering_nodes
            && scale_up
                .attempts
                .iter()
                .all(|attempt| !attempt.spot || state.lingering(attempt) == 0);
        let would_linger = |option: &Ranked| {
            option.is_spot()
                && (filled_partly
                    || picker.write_kind(&option.group, option.nodes, scale_up)
                        == WriteKind::Resize)
        };
        let waits =
            |option: &Ranked| picker.waits_for_spot_until(&scale_up.request, option).is_some();
        ranking.retain(|option| {
            option.is_usable()
                && option.health != GroupHealth::Unread
                && !waits(option)
                && (may_linger || !would_linger(option))
        });
        // Another failure of this kind would be ours, and would linger as long.
        if matches!(self.outcome(), Some(Outcome::Failed { lingers: true, .. }))
            && !ranking.iter().all(Ranked::is_spot)
        {
            ranking.retain(|option| !would_linger(option));
        }
        picker.winners(ranking, &scale_up.request).into_iter().next()
    }

    /// By how many nodes the option's group may be raised, if at all.
    fn room(&self, option: &Candidate) -> Option<u32> {
        let group = self.picker.state.group(&option.group)?;
        let failed =
            |one: &Attempt| one.group == group.id && matches!(one.outcome, Outcome::Failed { .. });
        // Sized in vCPUs or memory, with nothing to say what a machine adds.
        let unweighed = group.size.weighted && group.machines().iter().all(|one| one.weight == 1);
        if unweighed
            || group.instances.is_none()
            || !RaiseRule::under(&self.picker.state.autoscaler).allows(group)
            || self.scale_up.refused.contains(&group.id)
            || self.scale_up.attempts.iter().any(failed)
// It still owes the nodes of another raise, such as another part of a balanced one.
|| self.picker.state.scale_ups.attempts().any(|one| failed(one) && !one.reset)
        {
            return None;
        }
        let its_max = match &self.picker.state.autoscaler.maxima {
            Some(maxima) => maxima.get(&group.id).copied().unwrap_or(u32::MAX),
            // It offers no more than fits under its own maximum, so that is at least this.
            None => self.scale_up.sizes.get(&group.id)?.saturating_add(option.nodes),
        };
        Some(its_max.min(group.size.max).saturating_sub(group.size.desired) / group.weight())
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

    /// Sizes are absolute, so a write of ours could undo one that no read has shown yet.
    fn has_write_in_flight(&self, group: &GroupId, above: u32) -> bool {
        let is_higher = |attempt: &Attempt| {
            attempt.is_in_doubt() && attempt.ours.is_some_and(|write| write.to > above)
        };
        self.scale_ups.iter().any(|scale_up| scale_up.named.contains(group))
            || self
                .scale_ups
                .attempts()
                .any(|attempt| attempt.group == *group && is_higher(attempt))
    }

    fn lingering(&self, attempt: &Attempt) -> u32 {
        let failed = attempt.ours.is_some_and(|write| !write.void)
            && matches!(attempt.outcome, Outcome::Failed { .. });
        let group = self.group(&attempt.group).filter(|_| failed);
        group.map_or(0, |group| attempt.missing(group, self.ready.as_ref()))
    }
}
