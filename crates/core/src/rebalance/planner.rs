//! The order in which a plan is worked out.

use std::collections::HashSet;

use jiff::Timestamp;

use super::packing::Bins;
use super::pdbs::Pdbs;
use super::snapshot::ClusterSnapshot;
use super::{DrainPause, GroupSnapshot, NodePatch, Peaks, Plan};
use crate::model::{
    CAPACITY_TYPE, CapacityType, DrainReason, Inventory, NodeMarks, Phase, PodKey, TaintEffect,
};
use crate::settings::Settings;

pub(super) struct Planner<'a> {
    pub cluster: ClusterSnapshot<'a>,
    pub pdbs: Pdbs<'a>,
    pub bins: Bins,
    /// The pods whose placeholders are still wanted.
    pub kept: HashSet<PodKey>,
    pub plan: Plan,
}

/// `peaks` is `None` while the stored ones can't be read.
pub fn plan(
    inventory: &Inventory,
    groups: &GroupSnapshot,
    peaks: Option<&Peaks>,
    settings: &Settings,
    now: Timestamp,
) -> Plan {
    let mut planner = Planner {
        cluster: ClusterSnapshot::new(inventory, groups, settings, now),
        pdbs: Pdbs::new(inventory),
        bins: Bins::default(),
        kept: HashSet::new(),
        plan: Plan::default(),
    };
    planner.describe_nodes();
    let under_floor = planner.hold_nodes(peaks);
    if settings.rebalance.drains() {
        let pending = planner.cluster.pending.cloned().map(DrainPause::Pending);
        planner.plan.summary.pause =
            if groups.may_taint { pending } else { Some(DrainPause::Release) };
    }
    let candidates = planner.candidates();
    let returning = candidates.iter().filter(|one| one.reason == DrainReason::Return);
    let returning: HashSet<_> = returning.map(|one| one.at).collect();
    planner.bins = Bins::new(&planner.cluster, |at| returning.contains(&at));
    planner.advance_drains();
    planner.begin_drains(candidates, &under_floor);
    planner.finish()
}

impl Planner<'_> {
    /// The marks that only say what a node is.
    fn describe_nodes(&mut self) {
        let settings = &self.cluster.settings.rebalance;
        for node in &mut self.cluster.nodes {
            let (object, marks) = (node.object, &mut node.marks);
            marks.taint = None;
            marks.fallback |= settings.serves(DrainReason::Return)
                && object
                    .instance
                    .as_ref()
                    .is_some_and(|id| self.cluster.groups.fallbacks.contains(id));
            marks.label = node.market.filter(|_| settings.label_nodes).or(marks.label);
            let untainted =
                node.market == Some(CapacityType::Spot) && !object.has_taint(CAPACITY_TYPE);
            marks.spot_taint = settings.taint_spot_nodes && (marks.spot_taint || untainted);
        }
    }

    fn finish(self) -> Plan {
        let Self { cluster, mut plan, mut kept, .. } = self;
        plan.summary.dry_run =
            cluster.settings.writes.is_read_only() || cluster.settings.rebalance.dry_run;
        if plan.summary.dry_run {
            (plan.evict, plan.reserve, kept) = Default::default();
        }
        let unwanted = cluster.placeholders.iter().filter(|(pod, _)| !kept.contains(pod));
        plan.release = unwanted.map(|(_, (name, _))| (*name).clone()).collect();
        plan.release.sort();
        for node in cluster.nodes {
            let (from, mut to) = (&node.object.marks, node.marks);
            if plan.summary.dry_run {
                to = NodeMarks { held: to.held, ..from.inert() };
            } else if let Some(drain) = to.drain {
                let reserving = drain.phase == Phase::Reserving;
                to.taint = Some(if reserving {
                    TaintEffect::PreferNoSchedule
                } else {
                    TaintEffect::NoSchedule
                });
                to.held = false;
            }
            if to != *from {
                plan.patch.push(NodePatch { node: node.name.clone(), from: from.clone(), to });
            }
        }
        plan.patch.sort_by_key(|NodePatch { from, to, .. }| {
            (
                from.drain == to.drain,
                to.drain.is_none_or(|one| one.reason != DrainReason::Interruption),
            )
        });
        plan
    }
}
