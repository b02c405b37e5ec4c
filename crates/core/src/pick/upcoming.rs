//! Nodes that are coming and that cluster-autoscaler doesn't count, and the pods that they will host.
//!
//! Names alone can't tell. Replicas are alike to it and to the scheduler, so it may name old pods
//! when it asks for new ones, and the other way round. We therefore also count room, as it does for
//! its own upcoming nodes.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::Picker;
use crate::model::{NodeGroup, PodKey, PodSet, ScaleUpRequest, TimestampExt};
use crate::settings::HandoverMode;
use crate::state::{Attempt, GRACE, Outcome, ScaleUp, State};

/// Less work than any pod has.
const CRUMB: f64 = 1e-4;

/// Of one request.
#[derive(Debug, Default)]
pub struct Upcoming {
    /// The pods that cluster-autoscaler must not buy for, and until when at most.
    pub held: HashMap<PodKey, Timestamp>,
    /// Those of them that there will be room for. The others need nodes, but may be named in the
    /// place of pods that don't.
    pub hosted: PodSet,
}

/// What one scale-up is bringing, in work.
struct Room {
    /// For its own pods, which may be asked about until their nodes have been seen.
    own: f64,
    /// On nodes that are not Ready yet, for any pod that suits them.
    spare: f64,
    until: Timestamp,
}

impl Picker<'_> {
    pub fn upcoming(self, request: &ScaleUpRequest) -> Upcoming {
        let mut upcoming = Upcoming::default();
        let mut spares = Vec::new();
        for scale_up in self.state.scale_ups.iter() {
            let Some(room) = self.room(scale_up, request) else { continue };
            let mut own = scale_up.held.clone();
            for attempt in &scale_up.attempts {
                own |= &attempt.pods;
                if let Some(until) = self.coming_until(attempt).filter(|_| attempt.ours.is_some()) {
                    let pods = &attempt.pods - &scale_up.superseded;
                    scale_up.request.pods_in(&pods).for_each(|pod| upcoming.hold(pod.key, until));
                }
            }
            let own: HashSet<_> = scale_up.request.pods_in(&own).map(|pod| pod.key).collect();
            let own = request.pods_where(|pod| own.contains(&pod.key));
            let used = upcoming.host(&own, room.own, room.until, request);
            spares.push((scale_up, own, room.spare - used, room.until));
        }
        // Of pods that are spread over zones, it names only the few that could be placed next.
        let names_all = request.pods.iter().all(|pod| !pod.zonal);
        for (scale_up, own, room, until) in spares {
            // Asked only about strangers, we take it to expect this scale-up's pods on some other node.
            let by_name = names_all
                && !scale_up.crowded
                && scale_up.attempts.first().is_some_and(Attempt::is_theirs);
            if !(by_name && own.is_empty()) {
                upcoming.host(&suited(scale_up, &own, request), room, until, request);
            }
        }
        upcoming
    }

    fn room(self, scale_up: &ScaleUp, request: &ScaleUpRequest) -> Option<Room> {
        let Self { state, settings, now } = self;
        let is_ours = scale_up.is_in_our_hands();
        if !is_ours && settings.handover_mode() != HandoverMode::On {
            return None;
        }
        let mut room = Room { own: 0.0, spare: 0.0, until: Timestamp::MIN };
        let mut add = |own: f64, spare: f64, until: Timestamp| {
            room = Room {
                own: room.own + own,
                spare: room.spare + spare,
                until: room.until.max(until),
            };
        };
        // The work that each of an attempt's nodes has room for.
        let each = |attempt: &Attempt| {
            let offered = request
                .work_per_node(&attempt.group)
                .or_else(|| request.work_per_node_of(&scale_up.request, &attempt.group));
            let offered = offered
                .into_iter()
                .chain(scale_up.request.work_per_node(&attempt.group))
                .fold(0.0, f64::max);
            let weight = state.group(&attempt.group).map_or(1, NodeGroup::weight);
            (attempt.work / f64::from(attempt.nodes)).max(offered / f64::from(weight))
        };
        for attempt in &scale_up.attempts {
            let Some(group) = state.group(&attempt.group) else { continue };
            let each = each(attempt);
            if attempt.is_theirs() {
                if scale_up.is_counted_in(request, &state.groups) {
                    // Its request is already short of the pods that it expects on these.
                    let missing = each * f64::from(attempt.missing(group, state.ready.as_ref()));
                    add(-missing, -missing, Timestamp::MIN);
                    continue;
                } else if state.autoscaler.counts_our_nodes()
                    || !matches!(attempt.outcome, Outcome::Failed { .. })
                {
                    continue;
                }
            }
            let Some(until) = self.coming_until(attempt) else { continue };
            let progress = attempt.progress(group, state.ready.as_ref());
            let nodes =
                if attempt.outcome == Outcome::Pending { attempt.nodes } else { progress.launched };
            add(
                each * f64::from(nodes),
                each * f64::from(nodes.saturating_sub(progress.ready)),
                until,
            );
        }
        // The next raise is about to follow.
        for gap in scale_up.gaps(state).filter(|gap| is_ours && now < gap.awaited_until) {
            let work = match gap.attempt {
                Some(failed) => {
                    each(failed) * f64::from(gap.missing) * gap.pods.len() as f64
                        / failed.pods.len() as f64
                }
                // Pods trickle in, and the next ones may fit on the node that these will get.
                None => scale_up.request.least_room_for(&gap.pods),
            };
            add(work, work, gap.awaited_until);
        }
        (now < room.until).then_some(room)
    }

    /// Until when its nodes may be on their way, for all that cluster-autoscaler has seen.
    fn coming_until(self, attempt: &Attempt) -> Option<Timestamp> {
        let State { autoscaler, raises, ready, .. } = self.state;
        let group = self.state.group(&attempt.group)?;
        let limit = if autoscaler.counts_our_nodes() {
            raises.unknown_to_autoscaler(&attempt.group, &autoscaler.flags, self.now)?.1
        } else {
            attempt.deadline(group, self.state.nodes(), self.settings.launch_timeout)
        };
        let progress = attempt.progress(group, ready.as_ref());
        let booting =
            progress.launched > progress.ready || ready.is_none() && progress.launched > 0;
        let until = match attempt.outcome {
            // It takes a read to time it out, and hand-over then gets its turn.
            Outcome::Pending if !autoscaler.counts_our_nodes() => limit.plus(GRACE),
            Outcome::Pending => limit,
            _ if booting => limit,
            Outcome::Filled { at } => at.plus(autoscaler.flags.sees_nodes_within()).min(limit),
            Outcome::Failed { .. } | Outcome::Withdrawn { .. } => return None,
        };
        (self.now < until).then_some(until)
    }
}

impl Upcoming {
    fn hold(&mut self, pod: PodKey, until: Timestamp) {
        let latest = self.held.entry(pod).or_insert(until);
        *latest = until.max(*latest);
    }

    /// Gives room to those of the pods that have none, and returns how much they took.
    fn host(
        &mut self,
        pods: &PodSet,
        room: f64,
        until: Timestamp,
        request: &ScaleUpRequest,
    ) -> f64 {
        let mut used = 0.0;
        for index in pods - &self.hosted {
            let Some(pod) = request.pods.get(index as usize).filter(|_| room - used > CRUMB) else {
                break;
            };
            used += f64::from(pod.work) / 1000.0;
            self.hosted.insert(index);
            self.hold(pod.key, until);
        }
        used
    }
}

/// The pods that its groups would place. Where one is not on offer, those that share an option with
/// its `own` will do.
fn suited(scale_up: &ScaleUp, own: &PodSet, request: &ScaleUpRequest) -> PodSet {
    let latest = scale_up.attempts.iter().rfind(|attempt| !attempt.is_void());
    if let Some(option) = latest.and_then(|attempt| request.candidate(&attempt.group)) {
        return option.pods.clone();
    }
    let alike = request.candidates.iter().filter(|option| {
        !option.pods.is_disjoint(own) || scale_up.request.candidate(&option.group).is_some()
    });
    alike.fold(PodSet::new(), |all, option| all | &option.pods)
}
