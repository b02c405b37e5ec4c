//! Which Nodes are in which group. Nothing in the cluster says so, but each platform makes its
//! groups' names and its Nodes' from the same parts:
//!
//! | Platform | A group's name | What a Node shows |
//! |---|---|---|
//! | Gardener | `NAMESPACE-POOL-zN` | Its Machine's name, which begins with that, or else `POOL` |
//! | kops on AWS | `POOL.CLUSTER` | `POOL` |
//! | kops on GCP | `ZONE-POOL-CLUSTER` | `POOL`, and its zone |
//! | EKS | `eks-POOL-UUID` | `POOL` |
//! | Azure | The scale set's | That, in its provider id |
//! | Cluster API, GCP | Any | A name that begins with that |

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Sighting;
use crate::model::{GroupId, InstanceId, Zone};
use crate::state::CaView;

const UUID_LENGTH: usize = 36;

pub(super) type Members<'a> = BTreeMap<&'a GroupId, Vec<(&'a InstanceId, &'a Sighting)>>;

pub(super) struct Membership<'a> {
    status: &'a CaView,
    nodes: &'a BTreeMap<InstanceId, Sighting>,
    /// By their names in lower case. On GCP, groups of several zones can share one.
    groups: BTreeMap<String, Vec<&'a GroupId>>,
}

impl<'a> Membership<'a> {
    pub fn new(status: &'a CaView, nodes: &'a BTreeMap<InstanceId, Sighting>) -> Self {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        status.ids().for_each(|id| groups.entry(id.name().to_lowercase()).or_default().push(id));
        Self { status, nodes, groups }
    }

    pub fn members(&self) -> Members<'a> {
        let (mut members, mut by_pool) = (Members::new(), HashMap::new());
        for (machine, node) in self.nodes {
            let group = self.by_name(machine, node).or_else(|| {
                let pool = node.pool.as_deref()?;
                *by_pool.entry((pool, &node.zone)).or_insert_with(|| self.by_pool(pool, node))
            });
            if let Some(id) = group {
                members.entry(id).or_default().push((machine, node));
            }
        }
        members
    }

    /// The group with the longest name that one of the Node's own begins with.
    fn by_name(&self, machine: &InstanceId, node: &Sighting) -> Option<&'a GroupId> {
        let id = machine.as_ref().to_lowercase();
        let scale_set = id.split_once("/virtualmachinescalesets/");
        let scale_set = scale_set.and_then(|(_, rest)| rest.split('/').next());
        // Where a pool is known, a name alone could mistake `web-spot` for a node of `web`.
        let names =
            node.names.iter().flat_map(|name| name.rmatch_indices('-').map(|(at, _)| &name[..at]));
        let names = names.filter(|name| node.pool.as_ref().is_none_or(|pool| name.contains(pool)));
        let mut groups =
            scale_set.into_iter().chain(names).filter_map(|name| self.groups.get(name));
        groups.find_map(|ids| ids.iter().copied().find(|id| may_be_in(id, node.zone.as_ref())))
    }

    fn by_pool(&self, pool: &str, node: &Sighting) -> Option<&'a GroupId> {
        let named = self.groups.iter().filter(|(name, _)| self.names_pool(name, pool));
        let groups = named.flat_map(|(_, ids)| ids.iter().copied());
        let mut groups: Vec<_> = groups.filter(|id| may_be_in(id, node.zone.as_ref())).collect();
        if groups.len() > 1 {
            groups.retain(|id| self.status.of(id).is_some_and(|report| report.size.live > 0));
        }
        // Gardener numbers a pool's zones in the order that they were listed, which is usually theirs.
        let peers = self.nodes.values().filter(|other| other.pool == node.pool);
        let zones: BTreeSet<_> = peers.map(|other| &other.zone).collect();
        match groups[..] {
            [only] => Some(only),
            _ if groups.len() != zones.len() => None,
            _ => groups.get(zones.iter().position(|zone| **zone == node.zone)?).copied(),
        }
    }

    /// Whether the name is the pool's, with nothing around it but what a platform adds.
    fn names_pool(&self, name: &str, pool: &str) -> bool {
        let all = || self.groups.keys();
        name.match_indices(pool).any(|(at, _)| {
            let (before, after) = (&name[..at], &name[at + pool.len()..]);
            let is_prefix =
                |part: &str| part.len() == 1 || all().all(|name| name.starts_with(before));
            let is_suffix = |part: &str| {
                is_zone_number(part)
                    || part.len() == UUID_LENGTH
                    || all().all(|name| name.ends_with(after))
            };
            (before.is_empty() || before.strip_suffix('-').is_some_and(is_prefix))
                && (after.is_empty() || after.strip_prefix(['-', '.']).is_some_and(is_suffix))
        })
    }
}

/// The part that a Gardener pool's groups share.
pub(super) fn pool_without_zone(name: &str) -> Option<&str> {
    name.rsplit_once('-').filter(|(_, end)| is_zone_number(end)).map(|(pool, _)| pool)
}

fn is_zone_number(part: &str) -> bool {
    part.strip_prefix('z').is_some_and(|number| number.parse::<u8>().is_ok())
}

/// Only GCP's ids name a zone.
fn may_be_in(group: &GroupId, zone: Option<&Zone>) -> bool {
    let named = group.as_ref().split_once("/zones/").and_then(|(_, rest)| rest.split('/').next());
    named.zip(zone).is_none_or(|(named, zone)| named == zone.as_ref())
}
