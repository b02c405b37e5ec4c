//! What all the pending pods cost an hour, if we begin with one option and place the rest on the
//! best of the others.
//!
//! One cheap plan for all the pods is made first. Each pod goes where its part of a node costs
//! least, and then any option takes all its pods that places them for less than they add to that
//! plan. An option's bill is its own nodes, and the plan's nodes that the other pods still need. So
//! the work grows with the size of the request, and not with the square of its options.
//!
//! Options are compared by their own cost over the part of the plan that they take off. That finds
//! the least bill, and the spread's margin and the tolerance for ties then apply to the option's own
//! price. Against the whole bill, one team's GPUs would make another's spot tie with on-demand.
//!
//! The plan buys whole nodes, unless the request is a part of a burst. An option then lists only the
//! first of the pods that it could place, so the others would seem to need the largest node.

use std::array::from_fn;
use std::collections::{BTreeMap, HashMap};
use std::hash::Hasher;

use fnv::FnvHasher;

use super::ranked::Standing;
use crate::model::{AutoscalerFlags, Candidate, PendingPod, PodSet, ScaleUpRequest};

/// Smaller amounts of nodes and money are rounding.
const NOTHING: f64 = 1e-6;
/// The second lets an option answer one that came after it.
const SWEEPS: usize = 2;

/// An option, with what all its own nodes cost an hour.
pub(super) struct Offer<'a> {
    pub candidate: &'a Candidate,
    pub standing: Standing,
    pub hourly: f64,
}

pub(super) struct Bill {
    /// For all the pending pods.
    pub hourly: f64,
    /// The part of the cheapest plan's cost that the option takes off, above 0 and up to 1.
    pub part: f64,
}

/// How the plan counts a node that its pods don't fill.
#[derive(Clone, Copy)]
enum LastNode {
    Whole,
    Shared,
}

/// In the order of the offers.
pub(super) fn bills(
    request: &ScaleUpRequest,
    offers: &[Offer<'_>],
    flags: &AutoscalerFlags,
) -> Vec<Bill> {
    let is_part = offers.iter().any(|offer| flags.cuts_short(offer.candidate.nodes));
    let last_node = if is_part { LastNode::Shared } else { LastNode::Whole };
    let batches: Vec<_> = offers.iter().map(|offer| fingerprint(&offer.candidate.pods)).collect();
    let mut best_first: Vec<_> = offers.iter().zip(&batches).collect();
    best_first.sort_by(|(a, _), (b, _)| {
        (a.standing.cmp(&b.standing).then(a.hourly.total_cmp(&b.hourly)))
            .then_with(|| a.candidate.group.cmp(&b.candidate.group))
    });
    // Most options place the same pods, and only the best of those can be in the plan.
    let mut host_of = HashMap::new();
    let mut hosts = Vec::new();
    for (offer, batch) in best_first {
        host_of.entry(batch).or_insert_with(|| {
            hosts.push(Host::new(request, offer, last_node));
            hosts.len() - 1
        });
    }
    let plan = Plan::cheapest(request, &hosts);
    let total = plan.hourly().max(f64::MIN_POSITIVE);
    let saved: Vec<_> = hosts.iter().map(|host| plan.saved_without(host.pods())).collect();
    // Cluster-autoscaler takes options whole, so it may not reach the plan. The other pods then cost
    // as much more as the best option's do.
    let leading = hosts.iter().zip(&saved).take_while(|(host, _)| host.stands_with(&hosts[0]));
    let markups = leading.map(|(host, saved)| host.offer.hourly / saved);
    let markup = markups.filter(|markup| markup.is_finite()).reduce(f64::min).unwrap_or(1.0);
    let bill = |(offer, batch): (&Offer<'_>, _)| {
        let saved = saved[host_of[batch]];
        Bill {
            hourly: offer.hourly + (total - saved).max(0.0) * markup.max(1.0),
            part: (saved / total).clamp(NOTHING, 1.0),
        }
    };
    offers.iter().zip(&batches).map(bill).collect()
}

fn fingerprint(pods: &PodSet) -> u64 {
    let mut hasher = FnvHasher::default();
    pods.iter().for_each(|pod| hasher.write_u32(pod));
    hasher.finish()
}

/// How many nodes some pods fill, of each resource in [`Amounts`](crate::model::Amounts).
#[derive(Clone, Copy, Default)]
struct Load([f64; 4]);

impl Load {
    fn add(&mut self, other: Self, times: f64) {
        self.0 = from_fn(|at| self.0[at] + other.0[at] * times);
    }

    fn nodes(self) -> f64 {
        self.0.into_iter().fold(0.0, f64::max)
    }
}

/// An option that the plan may put pods on.
struct Host<'a> {
    offer: &'a Offer<'a>,
    /// Of one node.
    room: [f64; 4],
    /// Makes all its pods fill as many nodes as cluster-autoscaler has counted, for whatever reason.
    scale: [f64; 4],
    last_node: LastNode,
}

impl<'a> Host<'a> {
    fn new(request: &ScaleUpRequest, offer: &'a Offer<'a>, last_node: LastNode) -> Self {
        let Candidate { pods, nodes, template, .. } = offer.candidate;
        let sum = |load_of: &dyn Fn(&PendingPod) -> Load| {
            let mut sum = Load::default();
            request.pods_in(pods).for_each(|pod| sum.add(load_of(pod), 1.0));
            sum
        };
        let (nodes, requests) = (f64::from(*nodes), sum(&|pod| Load(pod.requests.each())));
        let room = from_fn(|at| template.allocatable.each()[at].max(requests.0[at] / nodes));
        let unscaled = Self { offer, room, scale: [1.0; 4], last_node };
        let load = sum(&|pod| unscaled.load_of(pod));
        let full = load.nodes().clamp(NOTHING, nodes);
        Self { scale: load.0.map(|filled| nodes / filled.max(full)), ..unscaled }
    }

    fn pods(&self) -> &'a PodSet {
        &self.offer.candidate.pods
    }

    fn stands_with(&self, other: &Self) -> bool {
        self.offer.standing == other.offer.standing
    }

    /// A pod that takes two fifths of a node fits it twice, and so counts as a half.
    fn load_of(&self, pod: &PendingPod) -> Load {
        let requests = pod.requests.each();
        let fits = |at: usize| (self.room[at] / requests[at] + NOTHING).floor().max(1.0);
        Load(from_fn(|at| if requests[at] > 0.0 { self.scale[at] / fits(at) } else { 0.0 }))
    }

    /// Never quite free, or the pods of a prepaid group would count for nothing.
    fn node_price(&self) -> f64 {
        (self.offer.hourly / f64::from(self.offer.candidate.nodes)).max(NOTHING)
    }

    fn hourly(&self, load: Load) -> f64 {
        let nodes = match self.last_node {
            LastNode::Whole => (load.nodes() - NOTHING).ceil().max(0.0),
            LastNode::Shared => load.nodes(),
        };
        nodes * self.node_price()
    }
}

struct Plan<'a> {
    request: &'a ScaleUpRequest,
    /// The best standing first.
    hosts: &'a [Host<'a>],
    /// Of each host.
    loads: Vec<Load>,
    /// Of each pod.
    seats: Vec<Option<Seat>>,
}

#[derive(Clone, Copy)]
struct Seat {
    /// Its index in [`Plan::hosts`].
    host: usize,
    load: Load,
}

impl<'a> Plan<'a> {
    fn cheapest(request: &'a ScaleUpRequest, hosts: &'a [Host<'a>]) -> Self {
        let (loads, seats) = (vec![Load::default(); hosts.len()], vec![None; request.pods.len()]);
        let mut plan = Self { request, hosts, loads, seats };
        let price = |seat: Seat| seat.load.nodes() * hosts[seat.host].node_price();
        for host in 0..hosts.len() {
            plan.move_pods(host, |old, new| {
                hosts[old.host].stands_with(&hosts[host]) && price(new) < price(old)
            });
        }
        for (index, host) in hosts.iter().enumerate().cycle().take(hosts.len() * SWEEPS) {
            if host.offer.hourly < plan.saved_without(host.pods()) - NOTHING
                && plan.seats_of(host.pods()).all(|seat| hosts[seat.host].stands_with(host))
            {
                plan.move_pods(index, |_, _| true);
            }
        }
        plan
    }

    /// Seats the host's pods on it: those that have no seat, and those for which it `is_better`.
    fn move_pods(&mut self, host: usize, is_better: impl Fn(Seat, Seat) -> bool) {
        for index in self.hosts[host].pods().iter().map(|index| index as usize) {
            let Some(pod) = self.request.pods.get(index) else { continue };
            let new = Seat { host, load: self.hosts[host].load_of(pod) };
            if self.seats[index].is_none_or(|old| is_better(old, new)) {
                if let Some(old) = self.seats[index].replace(new) {
                    self.loads[old.host].add(old.load, -1.0);
                }
                self.loads[host].add(new.load, 1.0);
            }
        }
    }

    fn seats_of(&self, pods: &'a PodSet) -> impl Iterator<Item = Seat> {
        pods.iter().filter_map(|index| *self.seats.get(index as usize)?)
    }

    fn hourly(&self) -> f64 {
        self.hosts.iter().zip(&self.loads).map(|(host, load)| host.hourly(*load)).sum()
    }

    fn saved_without(&self, pods: &'a PodSet) -> f64 {
        let mut left = BTreeMap::new();
        for Seat { host, load } in self.seats_of(pods) {
            left.entry(host).or_insert(self.loads[host]).add(load, -1.0);
        }
        let saved = |(host, left): (usize, Load)| {
            self.hosts[host].hourly(self.loads[host]) - self.hosts[host].hourly(left)
        };
        left.into_iter().map(saved).sum()
    }
}

#[cfg(test)]
mod tests;
