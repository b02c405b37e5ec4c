//! The order in which a plan is worked out.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::departures::Departure;
use super::packing::Bins;
use super::pdbs::Pdbs;
use super::replicas::Owners;
use super::snapshot::ClusterSnapshot;
use super::{DrainPause, GroupSnapshot, NodePatch, Peaks, Plan, Reservation};
use crate::model::{
    CAPACITY_TYPE, CapacityType, DrainReason, Inventory, NamespacedName, NodeMarks, Phase, PodKey,
    TaintEffect,
};
use crate::settings::Settings;

pub(super) struct Planner<'a> {
    pub cluster: ClusterSnapshot<'a>,
    pub pdbs: Pdbs<'a>,
    pub owners: Owners,
    pub bins: Bins,
    /// The nodes whose drains must end, each with a pending pod that needs it.
    pub needed: HashMap<usize, &'a NamespacedName>,
    /// The pods whose room is ready.
    pub departures: Vec<Departure<'a>>,
    /// The pods whose placeholders are still wanted.
    pub kept: HashSet<PodKey>,
    /// The placeholders that decay wants, be they new or not.
    pub swaps: Vec<Reservation>,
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
        owners: Owners::default(),
        bins: Bins::default(),
        needed: HashMap::new(),
        departures: Vec::new(),
        kept: HashSet::new(),
        swaps: Vec::new(),
        plan: Plan::default(),
    };
    planner.describe_nodes();
    planner.update_reasons();
    let under_floor = planner.hold_nodes(peaks);
    if settings.rebalance.drains() {
        planner.plan_drains(&under_floor);
    }
    planner.finish()
}

impl Planner<'_> {
    fn plan_drains(&mut self, under_floor: &[bool]) {
        self.owners = Owners::new(&mut self.cluster);
        let candidates = self.candidates();
        let (pending, settings) = (self.serve_pending(&candidates), self.cluster.settings);
        let has_no_image = settings.rebalance.placeholder_image.is_empty() && !self.is_dry_run();
        let lasting = [
            (DrainPause::Release, !self.cluster.groups.may_taint),
            (DrainPause::NoImage, has_no_image && !candidates.is_empty()),
        ];
        self.plan.summary.pause =
            lasting.into_iter().find_map(|(pause, holds)| holds.then_some(pause)).or(pending);
        let leaving = candidates.iter().filter(|one| one.reason != DrainReason::Consolidate);
        let leaving: HashSet<_> = leaving.map(|one| one.at).collect();
        self.bins = Bins::new(&self.cluster, |at| leaving.contains(&at));
        self.advance_drains();
        self.begin_drains(candidates, under_floor);
        self.dispatch();
    }

    fn is_dry_run(&self) -> bool {
        self.cluster.settings.writes.is_read_only() || self.cluster.settings.rebalance.dry_run
    }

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
        let dry_run = self.is_dry_run();
        let Self { cluster, mut plan, mut kept, swaps, .. } = self;
        plan.summary.dry_run = dry_run;
        if dry_run {
            (plan.evict, plan.reserve, kept) = Default::default();
        }
        // Decay has a dry run of its own.
        kept.extend(swaps.iter().map(|one| one.pod));
        plan.reserve
            .extend(swaps.into_iter().filter(|one| !cluster.placeholders.contains_key(&one.pod)));
        // The scheduler takes them in this order, and the small ones fill what the large ones leave.
        plan.reserve.sort_by_key(|one| (!one.urgent, Reverse(one.spec.requests.work())));
        let unwanted = cluster.placeholders.iter().filter(|(pod, _)| !kept.contains(pod));
        plan.release = unwanted.map(|(_, placeholder)| placeholder.name.clone()).collect();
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
                // Cluster-autoscaler would evict what is left, and cut grace periods short.
                to.held = drain.reason.is_chosen()
                    && drain.phase == Phase::Evicting
                    && node.object.pinned.is_none();
            } else {
                to.moves.clear();
            }
            if to != *from {
                plan.patch.push(NodePatch { node: node.name.clone(), from: from.clone(), to });
            }
        }
        plan.patch.sort_by_key(|NodePatch { from, to, .. }| {
            (
                from.drain == to.drain && from.moves == to.moves,
                to.drain.is_none_or(|one| one.reason.is_chosen()),
            )
        });
        plan
    }
}
