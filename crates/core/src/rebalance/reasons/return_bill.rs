//! What the spot nodes cost that a return would buy.
//!
//! The pods of all the nodes that return in a zone share whole new nodes, and each old node pays
//! for the part that its pods fill. Pods that shun each other pay for the further nodes that this
//! takes. So one small node doesn't return to a large one, and four may.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::rc::Rc;

use super::reason::Prospect;
use crate::model::{ResourceList, TimestampExt, Zone};
use crate::rebalance::snapshot::{
    ClusterSnapshot, GroupInfo, GroupKey, NamedPod, NodeInfo, NodeTemplate,
};
use crate::rebalance::summary::DrainBlocker;

/// So many of the emptiest spot nodes are searched for room. It keeps a plan near linear.
const PROBES: usize = 64;
const ROUNDING: f64 = 1e-9;

pub struct ReturnBill<'c, 'a> {
    cluster: &'c ClusterSnapshot<'a>,
    /// In the order of the nodes.
    needs: Vec<Result<Needs<'a>, DrainBlocker>>,
    shared: HashMap<Purchase<'a>, Load>,
    room: Vec<Room<'c, 'a>>,
}

pub struct Cost {
    pub hourly: f64,
    pub is_priced: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Purchase<'a> {
    group: GroupKey,
    zone: Option<&'a Zone>,
}

/// What one node's pods need, of each group that some of them would go to.
struct Needs<'a> {
    each: Vec<Need<'a>>,
    is_shared: bool,
}

struct Need<'a> {
    group: &'a GroupInfo,
    load: Load,
}

#[derive(Clone, Default)]
struct Load {
    /// By their requests.
    nodes: f64,
    /// The pods that shun each other, by the reason.
    apart: HashMap<u64, u32>,
}

/// A spot node that stays anyway.
#[derive(Clone)]
struct Room<'c, 'a> {
    node: &'c NodeInfo<'a>,
    free: ResourceList,
}

impl<'c, 'a> ReturnBill<'c, 'a> {
    pub fn new(cluster: &'c ClusterSnapshot<'a>, nodes: &[Prospect<'_, 'a>]) -> Self {
        let mut shared = HashMap::<_, Load>::new();
        let needs = nodes.iter().map(|&Prospect { node, is_likely }| {
            let each = needs_of(cluster, node)?;
            let is_old_enough = cluster.now().after(node.object.created)
                >= cluster.settings().rebalance.returns.grace();
            let is_shared = is_likely && is_old_enough;
            for need in each.iter().filter(|_| is_shared) {
                shared.entry(need.purchase(node)).or_default().add(&need.load);
            }
            Ok(Needs { each, is_shared })
        });
        let needs = needs.collect();
        let staying = cluster.nodes().filter(|node| node.is_available() && node.is_spot());
        let mut staying: Vec<_> =
            staying.filter(|node| node.is_destination || !node.work.is_empty()).collect();
        staying.sort_by_key(|node| Reverse(node.free.cpu));
        let room =
            staying.into_iter().take(PROBES).map(|node| Room { node, free: node.free.clone() });
        Self { cluster, needs, shared, room: room.collect() }
    }

    /// Of the nth node's pods. Other ways are tried only if the shared nodes cost `most` or more.
    pub fn cost_of(
        &mut self,
        nth: usize,
        node: &NodeInfo<'a>,
        most: f64,
    ) -> Result<Cost, DrainBlocker> {
        let Needs { each, is_shared } = self.needs[nth].as_ref().map_err(Clone::clone)?;
        let part = |need: &Need<'a>| {
            let all = self.shared.get(&need.purchase(node)).filter(|_| *is_shared);
            need.load.part_of(all.unwrap_or(&need.load)) * need.group.next_price
        };
        let hourly = each.iter().map(part).fold(0.0, |sum, part| sum + part);
        let shared = Cost { hourly, is_priced: each.iter().all(|need| need.group.priced) };
        if hourly < most {
            return Ok(shared);
        } else if !node.is_spot() && self.take_room(node) {
            return Ok(Cost { hourly: 0.0, is_priced: true });
        }
        let alone = self.cluster.spot().for_all_pods(node, self.cluster.now());
        let alone = alone.iter().filter(|spot| spot.group().priced).map(|spot| {
            let count = spot.count_for(&node.work, node, self.cluster.pod_affinities());
            Cost { hourly: f64::from(count) * spot.group().next_price, is_priced: true }
        });
        Ok(alone.fold(shared, |least, cost| if cost.hourly < least.hourly { cost } else { least }))
    }

    /// Whether all its pods fit on spot that runs already.
    fn take_room(&mut self, old: &NodeInfo<'a>) -> bool {
        let (cluster, mut room) = (self.cluster, self.room.clone());
        let mut take = |pod: &NamedPod<'a>| {
            let suits = |Room { node, free }: &&mut Room<'_, 'a>| {
                node.zone == old.zone
                    && node.suits(*pod, free, cluster.inventory())
                    && cluster.pod_affinities().admit(*pod, node.index)
            };
            room.iter_mut().find(suits).map(|found| found.free -= &pod.spec.requests).is_some()
        };
        let apart = cluster.pod_affinities().apart(&old.work);
        let fits = apart.values().all(|count| *count == 1) && old.work.iter().all(&mut take);
        if fits {
            self.room = room;
        }
        fits
    }
}

impl<'a> Need<'a> {
    fn purchase(&self, old: &NodeInfo<'a>) -> Purchase<'a> {
        Purchase { group: self.group.key, zone: old.zone }
    }
}

impl Load {
    fn add(&mut self, other: &Self) {
        self.nodes += other.nodes;
        for (reason, count) in &other.apart {
            *self.apart.entry(*reason).or_default() += count;
        }
    }

    /// How many it pays for, of the whole nodes that `all` needs.
    fn part_of(&self, all: &Self) -> f64 {
        let bought = (all.nodes - ROUNDING).ceil().max(1.0);
        let further = self.apart.iter().map(|(reason, own)| {
            let all = f64::from(*all.apart.get(reason).unwrap_or(own));
            (all - bought) * f64::from(*own) / all
        });
        bought * self.nodes / all.nodes + further.fold(0.0, f64::max)
    }
}

fn needs_of<'a>(
    cluster: &ClusterSnapshot<'a>,
    node: &NodeInfo<'a>,
) -> Result<Vec<Need<'a>>, DrainBlocker> {
    let mut by_group = Vec::<(Rc<NodeTemplate<'a>>, Vec<NamedPod<'a>>)>::new();
    for &pod in &node.work {
        let spot = cluster.spot().cheapest(node, pod, cluster.now())?;
        match by_group.iter_mut().find(|(other, _)| Rc::ptr_eq(other, &spot)) {
            Some((_, pods)) => pods.push(pod),
            None => by_group.push((spot, vec![pod])),
        }
    }
    let needs = by_group.into_iter().map(|(spot, pods)| {
        let (usable, requests) = (spot.usable(node), pods.iter().map(|pod| &pod.spec.requests));
        let mut shares: Vec<_> = requests.clone().map(|pod| pod.share_of(&usable)).collect();
        shares.sort_by(|a, b| b.total_cmp(a));
        // No more of the largest pods go on a node than of the smallest among them.
        let whole = shares
            .iter()
            .zip(1..)
            .map(|(share, pods)| f64::from(pods) / (1.0 / share + ROUNDING).floor().max(1.0));
        let nodes = whole.fold(requests.sum::<ResourceList>().share_of(&usable), f64::max);
        let load =
            Load { nodes: nodes.max(ROUNDING), apart: cluster.pod_affinities().apart(&pods) };
        Need { group: spot.group(), load }
    });
    Ok(needs.collect())
}
