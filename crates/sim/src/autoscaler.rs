//! Cluster-autoscaler on AWS, as far as an expander can tell: it loops, acts on a cache, writes
//! absolute sizes, and learns of a failed launch only when that cache is refreshed. It removes
//! under-used nodes whose pods fit elsewhere, and machines that never joined.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use spot_expander_core::model::{
    AutoscalerFlags, AutoscalerInfo, Balancing, Candidate, GroupId, Release, ScaleUpRequest, Size,
    TimestampExt,
};
use spot_expander_core::state::{CaGroupStatus, CaStatus};

use super::estimator;
use super::group::Node;
use super::pods::Pod;
use super::{Event, Group, World};

/// A group that has not failed for this long starts again from the initial backoff.
const BACKOFF_RESET: Duration = Duration::from_hours(3);
/// It leaves pods for its next loop if all are younger than this.
const NEW_PODS: Duration = Duration::from_secs(2);
/// With frequent loops, from a reply to the next request. It was measured at 1,000 nodes.
const LOOP: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct Autoscaler {
    release: Release,
    flags: AutoscalerFlags,
    /// It splits a scale-up over the groups whose labels are the same.
    pub balances: bool,
    /// When its latest loop began, and the one whose status it has written.
    looped_at: Timestamp,
    reported_at: Option<Timestamp>,
    /// Never, while it waits for the expander.
    next_scan: Timestamp,
    next_refresh: Timestamp,
    scaled_up_at: Timestamp,
    groups: BTreeMap<GroupId, View>,
    random: fastrand::Rng,
}

/// What it believes of one group.
#[derive(Debug, Default)]
struct View {
    desired: u32,
    /// That size at the end of its last loop.
    reported: u32,
    wrote_at: Option<Timestamp>,
    /// When its own scale-up began, until that ends.
    requested_at: Option<Timestamp>,
    /// When it will put the size back, having seen the group short.
    gives_up_at: Option<Timestamp>,
    backoffs: u32,
    failed_at: Option<Timestamp>,
    backoff_until: Option<Timestamp>,
}

impl View {
    /// Not while it lacks all of its nodes, or over three and 45%, and none was asked for.
    fn is_healthy(&self, group: &Group) -> bool {
        let (ready, missing) = (group.ready(), self.desired.saturating_sub(group.ready()));
        self.requested_at.is_some()
            || missing == 0
            || ready > 0 && (missing <= 3 || missing * 100 <= ready * 45)
    }
    /// Ends its own scale-up, if there is one, and backs the group off for it.
    fn fail(&mut self, flags: &AutoscalerFlags, now: Timestamp) {
        if self.requested_at.take().is_some() {
            let recent =
                self.failed_at.replace(now).is_some_and(|at| now.after(at) < BACKOFF_RESET);
            self.backoffs = if recent { self.backoffs + 1 } else { 1 };
            self.backoff_until = Some(now.plus(flags.node_group_backoff.delay(self.backoffs)));
        }
    }
}

impl Autoscaler {
    pub fn new(release: Release, flags: AutoscalerFlags, seed: u64, start: Timestamp) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self {
            release,
            flags,
            balances: false,
            looped_at: start,
            reported_at: None,
            next_scan: start,
            next_refresh: start,
            scaled_up_at: start,
            groups: BTreeMap::new(),
            random,
        }
    }

    /// What a sidecar would read of it.
    pub fn info(&self) -> AutoscalerInfo {
        AutoscalerInfo {
            release: Some(self.release),
            flags: self.flags,
            balancing: self.balances.then(Balancing::default),
            is_unlimited: true,
            ..AutoscalerInfo::default()
        }
    }

    /// Runs a loop if one is due. If that returns a request, the loop ends with [`act`](Self::act).
    pub fn scan(&mut self, world: &mut World, now: Timestamp) -> Option<ScaleUpRequest> {
        let has_new_pod = || world.pending.iter().any(|pod| pod.since > self.looped_at);
        let is_woken = self.flags.frequent_loops
            && self.reported_at.is_some()
            && self.next_scan < Timestamp::MAX
            && has_new_pod();
        if now < self.next_scan && !is_woken {
            return None;
        }
        (self.looped_at, self.next_scan) = (now, Timestamp::MAX);
        if now >= self.next_refresh {
            self.refresh(world, now);
        }
        // Whenever it removes machines, or resets a size, its next loop begins with a refresh.
        if self.give_up(world, now) | self.scale_down(world, now) {
            self.next_refresh = now;
        }
        world.schedule(now);
        let request = self.request(world, false, now).or_else(|| self.request(world, true, now));
        if request.is_none() {
            self.end_loop(self.flags.scan_interval, now);
        }
        request
    }

    fn end_loop(&mut self, pause: Duration, now: Timestamp) {
        (self.reported_at, self.next_scan) = (Some(self.looped_at), now.plus(pause));
        self.groups.values_mut().for_each(|view| view.reported = view.desired);
    }

    /// When its next loop begins, unless a new pod wakes it.
    pub fn next_scan(&self) -> Timestamp {
        self.next_scan
    }

    /// The size that its next scale-up of the group would add to.
    pub fn cached_size(&self, id: &GroupId) -> Option<u32> {
        self.groups.get(id).map(|view| view.desired)
    }

    /// When a loop could next do anything, if the world stays as it is.
    pub fn next_loop(&self, world: &World) -> Timestamp {
        let settled = |group: &Group| {
            self.groups.get(&group.id).is_some_and(|view| {
                // Only a loop ends a scale-up. Left open, it would count lost nodes as upcoming.
                let is_open = view.requested_at.is_some() || view.gives_up_at.is_some();
                [view.desired, group.ready()] == [group.desired; 2] && !is_open
            })
        };
        if world.pending.len() + world.unbound.len() > 0 || !world.groups.iter().all(settled) {
            return self.next_scan;
        }
        let nodes = world.groups.iter().flat_map(|group| &group.nodes);
        let next_removal = nodes.filter_map(|node| self.removes_at(node)).min();
        next_removal.unwrap_or(Timestamp::MAX).max(self.next_scan)
    }

    /// Skips the loops before `now`, which must have had nothing to do, and keeps their rhythm.
    pub fn skip_to(&mut self, now: Timestamp) {
        let beat = |due: Timestamp, every: Duration| {
            due.plus(every * now.after(due).div_duration_f64(every).ceil() as u32)
        };
        if self.next_scan < now {
            self.next_scan = beat(self.next_scan, self.flags.scan_interval);
            self.next_refresh = beat(self.next_refresh, self.flags.cache_ttl);
            self.looped_at = self.next_scan.minus(self.flags.scan_interval);
            self.reported_at = Some(self.looped_at);
        }
    }

    fn removes_at(&self, node: &Node) -> Option<Timestamp> {
        (node.ready && !node.is_needed())
            .then(|| node.used_at.max(self.scaled_up_at).plus(self.flags.scale_down_unneeded_time))
    }

    /// One node with pods a loop. If they don't fit elsewhere, it is needed after all.
    fn drain(&self, world: &mut World, now: Timestamp) {
        let is_due = |node: &&mut Node| {
            !node.pods.is_empty() && self.removes_at(node).is_some_and(|at| at <= now)
        };
        let Some(id) = world.nodes_mut().find(is_due).map(|node| node.id.clone()) else { return };
        let drained = world.drain(&id, now);
        for node in world.nodes_mut().filter(|node| node.id == id) {
            if drained { node.pods.clear() } else { node.used_at = now }
        }
    }

    /// Returns whether it removed any machine.
    fn scale_down(&mut self, world: &mut World, now: Timestamp) -> bool {
        self.drain(world, now);
        let mut any = false;
        for group in &mut world.groups {
            let live = group.live();
            let unregistered = |node: &Node| {
                !node.ready && now.after(node.launched_at) >= self.flags.max_node_provision_time
            };
            let timed_out = group.nodes.iter().any(unregistered);
            group.nodes.retain(|node| {
                let is_due =
                    node.pods.is_empty() && self.removes_at(node).is_some_and(|at| at <= now);
                !unregistered(node) && !is_due
            });
            let removed = live - group.live();
            if removed > 0 {
                group.desired = group.desired.saturating_sub(removed);
                let view = self.groups.entry(group.id.clone()).or_default();
                view.desired = view.desired.saturating_sub(removed);
                if timed_out {
                    view.fail(&self.flags, now);
                }
                world.events.push((now, Event::Removed(group.id.clone())));
                any = true;
            }
        }
        any
    }

    /// Scales up the first group of the reply. `None` is an expander that failed.
    pub fn act(
        &mut self,
        world: &mut World,
        request: &ScaleUpRequest,
        reply: Option<&[GroupId]>,
        now: Timestamp,
    ) {
        let chosen = match reply {
            Some([]) => None,
            Some([first, ..]) => request.candidate(first),
            None => self.random.choice(&request.candidates),
        };
        let Some(chosen) = chosen else { return self.end_loop(self.flags.scan_interval, now) };
        self.scaled_up_at = now;
        for (id, nodes) in self.split(request, chosen) {
            let view = self.groups.entry(id.clone()).or_default();
            view.desired += nodes;
            (view.wrote_at, view.requested_at) = (Some(now), Some(now));
            view.gives_up_at = Some(now.plus(self.flags.max_node_provision_time));
            world.resize(id, view.desired, now);
        }
        self.end_loop(if self.flags.frequent_loops { LOOP } else { self.flags.scan_interval }, now);
    }

    /// Each node goes to the group that is then the smallest, and of equals to the chosen one.
    fn split<'a>(
        &self,
        request: &'a ScaleUpRequest,
        chosen: &Candidate,
    ) -> Vec<(&'a GroupId, u32)> {
        let similar = request.candidates.iter().filter(|option| {
            option.group == chosen.group || self.balances && option.template == chosen.template
        });
        let mut parts: Vec<_> = similar.map(|option| (&option.group, 0)).collect();
        parts.sort_by_key(|(id, _)| **id != chosen.group);
        let size = |id| self.groups.get(id).map_or(0, |view| view.desired);
        for _ in 0..chosen.nodes {
            if let Some((_, nodes)) = parts.iter_mut().min_by_key(|(id, nodes)| size(*id) + nodes) {
                *nodes += 1;
            }
        }
        parts.retain(|(_, nodes)| *nodes > 0);
        parts
    }

    fn refresh(&mut self, world: &World, now: Timestamp) {
        self.next_refresh = now.plus(self.flags.cache_ttl);
        for group in &world.groups {
            let view = self.groups.entry(group.id.clone()).or_default();
            view.desired = group.desired;
            if group.desired <= group.live() {
                view.gives_up_at = None;
                continue;
            }
            let failed = group
                .failures
                .iter()
                .any(|failure| !failure.lingers && Some(failure.at) >= view.wrote_at);
            // It lists the machines of a group that it isn't scaling only every two minutes.
            let delay = match (failed, view.requested_at) {
                (true, Some(_)) => Duration::ZERO,
                (true, None) => (self.flags.cache_ttl * 2).mul_f64(self.random.f64()),
                (false, _) => self.flags.max_node_provision_time,
            };
            view.gives_up_at = view.gives_up_at.into_iter().chain([now.plus(delay)]).min();
        }
    }

    /// Puts failed groups back to their live size, and returns whether there were any.
    fn give_up(&mut self, world: &mut World, now: Timestamp) -> bool {
        let mut any = false;
        for (id, view) in &mut self.groups {
            let Some((live, ready)) = world.group(id).map(|group| (group.live(), group.ready()))
            else {
                continue;
            };
            if ready >= view.desired {
                (view.requested_at, view.gives_up_at) = (None, None);
            }
            if view.gives_up_at.take_if(|at| *at <= now).is_some() {
                view.fail(&self.flags, now);
                (view.desired, view.wrote_at) = (live, Some(now));
                world.resize(id, live, now);
                any = true;
            }
        }
        any
    }

    /// For the real pods, or for our placeholders, which only spot can host.
    fn request(
        &mut self,
        world: &World,
        placeholder: bool,
        now: Timestamp,
    ) -> Option<ScaleUpRequest> {
        let mut waiting = if placeholder { &world.unbound } else { &world.pending }.clone();
        // Which pods it imagines on the upcoming nodes differs from loop to loop.
        self.random.shuffle(&mut waiting);
        let hosts = world.groups.iter().filter(|group| !placeholder || group.is_spot());
        let hosts = hosts.filter_map(|group| {
            let view = self.groups.get(&group.id)?;
            let counted = self.release.counts_others_nodes() || view.requested_at.is_some();
            let open =
                view.backoff_until.is_none_or(|until| until <= now) && view.is_healthy(group);
            Some(estimator::Host {
                group,
                upcoming: u32::from(counted) * view.desired.saturating_sub(group.ready()),
                headroom: (u32::from(open) * group.max.saturating_sub(view.desired))
                    .min(self.flags.max_nodes_per_scale_up),
            })
        });
        let is_old = |pod: &&Pod| now.after(pod.since) >= NEW_PODS;
        let old: HashSet<_> = waiting.iter().filter(is_old).map(|pod| pod.key).collect();
        estimator::request(world, waiting, hosts)
            .filter(|request| request.pods.iter().any(|pod| old.contains(&pod.key)))
    }

    /// As its status config map has it.
    pub fn status(&self) -> CaStatus {
        let Some(at) = self.reported_at else { return CaStatus::default() };
        let status = |view: &View| CaGroupStatus {
            size: Size { desired: view.reported, ..Size::default() },
            backoff: None,
        };
        CaStatus {
            written_at: Timestamp::from_second(at.as_second()).ok(),
            groups: self.groups.iter().map(|(id, view)| (id.clone(), status(view))).collect(),
        }
    }
}
