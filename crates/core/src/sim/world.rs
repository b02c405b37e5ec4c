//! Groups that launch, fail and boot as AWS's do.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;

use super::pods::{POD_WORK, Pod};
use crate::model::{
    CapacityType, Diagnosis, FailureClass, GroupId, HourlyPrice, InstanceId, InstanceTypeInfo,
    Labels, Launch, LaunchFailure, Launched, NodeGroup, NodeMarks, Os, Pool, PriceKey, ScopeKind,
    Size, TimestampExt,
};

#[derive(Clone, Copy, Debug)]
pub struct Delays {
    /// From a resize to its launch succeeding or failing.
    pub launch: Duration,
    /// Between the cloud's own retries of a failed launch.
    pub retry: Duration,
    /// From a launch to a Ready node.
    pub boot: Duration,
}

impl Default for Delays {
    /// Those of the end-to-end harness.
    fn default() -> Self {
        let seconds = Duration::from_secs;
        Self { launch: seconds(5), retry: seconds(60), boot: seconds(45) }
    }
}

#[derive(Clone, Debug)]
pub struct Group {
    pub id: GroupId,
    pub pool: Pool,
    pub price: f64,
    pub pods_per_node: u32,
    pub max: u32,
    pub launches_directly: bool,
    /// How many machines it may have even while its pool is dry.
    pub room: u32,
    /// So many of its next machines never join the cluster.
    pub duds: u32,
    /// Those of its nodes, as far as they decide which groups are balanced with each other.
    pub labels: Labels,
    pub desired: u32,
    pub nodes: Vec<Node>,
    /// The latest few.
    pub failures: Vec<LaunchFailure>,
    next_launch: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub id: InstanceId,
    pub launched_at: Timestamp,
    pub ready_at: Timestamp,
    pub ready: bool,
    pub marks: NodeMarks,
    pub pods: Vec<Pod>,
    /// When it was last seen with a pod or held, or became Ready.
    pub used_at: Timestamp,
}

impl Node {
    pub fn is_needed(&self) -> bool {
        !self.pods.is_empty() || self.marks.held
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Actor {
    Autoscaler,
    Sidecar,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Resized {
        by: Actor,
        group: GroupId,
        from: u32,
        to: u32,
    },
    Ready {
        group: GroupId,
        nodes: u32,
    },
    Launched(GroupId),
    LaunchFailed(GroupId),
    /// The cloud took a group's machines back, with this many pods.
    Interrupted(usize),
    /// Cluster-autoscaler removed an empty node.
    Removed(GroupId),
    /// A pod was placed, after waiting this long.
    Placed(Duration),
    /// A drain evicted a pod.
    Evicted,
    /// A lowered size took a machine away.
    Terminated {
        group: GroupId,
        busy: bool,
    },
}

#[derive(Clone, Debug)]
pub struct World {
    pub groups: Vec<Group>,
    /// Pools without capacity, and whether their failures linger unseen by cluster-autoscaler.
    pub dry: BTreeMap<Pool, bool>,
    pub pending: Vec<Pod>,
    /// Placeholders that wait for spot.
    pub unbound: Vec<Pod>,
    pub events: Vec<(Timestamp, Event)>,
    /// How many machines, ever.
    pub launched: u32,
    delays: Delays,
    pub(super) serial: u64,
}

impl Group {
    pub fn new(
        id: &str,
        market: CapacityType,
        instance_type: &str,
        zone: &str,
        price: f64,
    ) -> Self {
        Self {
            id: id.into(),
            pool: Pool { market, instance_type: instance_type.into(), zone: zone.into() },
            price,
            pods_per_node: 2,
            max: 100,
            launches_directly: false,
            room: 0,
            duds: 0,
            labels: Labels::new(),
            desired: 0,
            nodes: Vec::new(),
            failures: Vec::new(),
            next_launch: None,
        }
    }

    pub fn live(&self) -> u32 {
        self.nodes.len() as u32
    }

    pub fn ready(&self) -> u32 {
        self.nodes.iter().filter(|node| node.ready).count() as u32
    }

    pub fn describe(&self) -> NodeGroup {
        let Pool { market, instance_type, zone } = self.pool.clone();
        let family = instance_type.as_ref().split('.').next().unwrap_or_default().into();
        let mut machine = InstanceTypeInfo::opaque(instance_type.as_ref());
        (machine.family, machine.quota) = (family, "standard".into());
        machine.capacity.cpu = (self.pods_per_node * POD_WORK).into();
        let launch = Launch::new(market.into(), vec![machine]);
        let size =
            Size { desired: self.desired, live: self.live(), max: self.max, ..Size::default() };
        NodeGroup {
            launches_directly: self.launches_directly,
            instances: Some(self.nodes.iter().map(|node| node.id.clone()).collect()),
            ..NodeGroup::new(self.id.clone(), Some(launch), vec![zone], size)
        }
    }

    pub fn quote(&self) -> Option<(PriceKey, HourlyPrice)> {
        let Pool { market, instance_type, zone } = self.pool.clone();
        let key = PriceKey { instance_type, os: Os::Linux, market, zone: Some(zone) };
        Some((key, HourlyPrice::quoted(self.price)?))
    }
}

impl World {
    pub fn new(groups: Vec<Group>, delays: Delays) -> Self {
        Self {
            groups,
            dry: BTreeMap::new(),
            pending: Vec::new(),
            unbound: Vec::new(),
            events: Vec::new(),
            launched: 0,
            delays,
            serial: 0,
        }
    }

    pub fn group(&self, id: &GroupId) -> Option<&Group> {
        self.groups.iter().find(|group| group.id == *id)
    }

    pub fn ready(&self) -> HashSet<InstanceId> {
        let nodes = self.groups.iter().flat_map(|group| &group.nodes);
        nodes.filter(|node| node.ready).map(|node| node.id.clone()).collect()
    }

    /// The pool's groups lose their machines, and try to replace them.
    pub fn interrupt(&mut self, pool: &Pool, now: Timestamp) {
        for group in self.groups.iter_mut().filter(|group| group.pool == *pool && group.live() > 0)
        {
            let waiting = self.pending.len();
            let pods = group.nodes.drain(..).flat_map(|node| node.pods);
            self.pending.extend(pods.filter_map(|pod| pod.displaced(now)));
            group.next_launch.get_or_insert(now.plus(self.delays.launch));
            self.events.push((now, Event::Interrupted(self.pending.len() - waiting)));
        }
    }

    /// When [`advance`](Self::advance) next has something to do.
    pub fn next_change(&self) -> Option<Timestamp> {
        let nodes = || self.groups.iter().flat_map(|group| &group.nodes);
        (self.groups.iter().filter_map(|group| group.next_launch))
            .chain(nodes().filter(|node| !node.ready).map(|node| node.ready_at))
            .chain(nodes().flat_map(|node| &node.pods).map(Pod::ends))
            .min()
    }

    /// Sets an absolute size. If that lowers it under the live count, machines go.
    pub fn resize(&mut self, id: &GroupId, to: u32, by: Actor, now: Timestamp) {
        let Some(index) = self.groups.iter().position(|group| group.id == *id) else { return };
        let from = std::mem::replace(&mut self.groups[index].desired, to);
        self.events.push((now, Event::Resized { by, group: id.clone(), from, to }));
        if to < from {
            let lost = self.trim(index, u32::MAX, now);
            let terminated = |busy| (now, Event::Terminated { group: id.clone(), busy });
            self.events.extend(lost.into_iter().map(terminated));
        }
        let group = &mut self.groups[index];
        let soon = now.plus(self.delays.launch);
        group.next_launch =
            (group.live() < to).then(|| group.next_launch.map_or(soon, |due| due.min(soon)));
    }

    /// Terminates up to `most` machines beyond the size, the oldest first as by AWS's default.
    /// Returns for each whether it had pods.
    pub fn trim(&mut self, index: usize, most: u32, now: Timestamp) -> Vec<bool> {
        let group = &mut self.groups[index];
        let beyond = group.live().saturating_sub(group.desired).min(most);
        let terminate = |node: Node| {
            self.pending.extend(node.pods.iter().filter_map(|pod| pod.displaced(now)));
            !node.pods.is_empty()
        };
        group.nodes.drain(..beyond as usize).map(terminate).collect()
    }

    pub fn advance(&mut self, now: Timestamp) {
        self.launch(now);
        for group in &mut self.groups {
            let before = group.ready();
            for node in group.nodes.iter_mut().filter(|node| node.ready_at <= now) {
                if !std::mem::replace(&mut node.ready, true) || node.is_needed() {
                    node.used_at = now;
                }
                node.pods.retain(|pod| now < pod.ends());
            }
            if group.ready() > before {
                let nodes = group.ready() - before;
                self.events.push((now, Event::Ready { group: group.id.clone(), nodes }));
            }
        }
        self.schedule(now);
    }

    /// Launches at once, and raises the size by what it launched.
    pub fn launch_directly(&mut self, id: &GroupId, nodes: u32, now: Timestamp) -> Launched {
        let Some(index) = self.groups.iter().position(|group| group.id == *id) else {
            return Launched::default();
        };
        let (from, live) = (self.groups[index].desired, self.groups[index].live());
        self.events.push((
            now,
            Event::Resized { by: Actor::Sidecar, group: id.clone(), from, to: from + nodes },
        ));
        let failures = Vec::from_iter(self.launch_up_to(index, live + nodes, now, now));
        let group = &mut self.groups[index];
        group.desired += group.live() - live;
        let instances = group.nodes[live as usize..].iter().map(|node| node.id.clone());
        Launched { instances: instances.collect(), failures }
    }

    fn launch(&mut self, now: Timestamp) {
        for index in 0..self.groups.len() {
            let group = &mut self.groups[index];
            let (desired, due) = (group.desired, group.next_launch.take_if(|due| *due <= now));
            if let Some(failure) = due.and_then(|at| self.launch_up_to(index, desired, at, now)) {
                let group = &mut self.groups[index];
                group.next_launch = Some(failure.at.plus(self.delays.retry));
                group.failures.drain(..group.failures.len().saturating_sub(2));
                group.failures.push(failure);
            }
        }
    }

    pub(super) fn launch_up_to(
        &mut self,
        index: usize,
        wanted: u32,
        at: Timestamp,
        now: Timestamp,
    ) -> Option<LaunchFailure> {
        let group = &mut self.groups[index];
        let dry = self.dry.get(&group.pool).copied();
        while group.live() < if dry.is_some() { wanted.min(group.room) } else { wanted } {
            self.serial += 1;
            self.launched += 1;
            let id = self.serial.to_string().as_str().into();
            let ready_at = if group.duds > 0 { Timestamp::MAX } else { at.plus(self.delays.boot) };
            group.duds = group.duds.saturating_sub(1);
            let (marks, pods) = Default::default();
            group.nodes.push(Node {
                id,
                launched_at: at,
                ready_at,
                ready: false,
                marks,
                pods,
                used_at: ready_at,
            });
        }
        let Some(lingers) = dry.filter(|_| group.live() < wanted) else {
            self.events.push((now, Event::Launched(group.id.clone())));
            return None;
        };
        self.events.push((now, Event::LaunchFailed(group.id.clone())));
        let launched = group.nodes.iter().filter(|node| node.launched_at == at).count() as u32;
        let diagnosis =
            Diagnosis { launched, ..Diagnosis::new(FailureClass::Capacity, ScopeKind::Pool) };
        Some(LaunchFailure { at, message: "no spot capacity".into(), diagnosis, lingers })
    }
}
