//! What cluster-autoscaler asks. Pods carry secrets, so nothing of a pod gets this far but a
//! hash of its identity and one of its scheduling constraints, one number for its size, and its
//! patience.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::hash::Hasher;
use std::time::Duration;

use fnv::FnvHasher;
use serde::{Deserialize, Serialize};

use super::{Balancing, GroupId, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ScaleUpRequest {
    /// Each pod once, however many candidates would place it.
    pub pods: Vec<PendingPod>,
    pub candidates: Vec<Candidate>,
}

/// Indices into [`ScaleUpRequest::pods`].
pub type PodSet = roaring::RoaringBitmap;

impl ScaleUpRequest {
    pub fn candidate(&self, group: &GroupId) -> Option<&Candidate> {
        self.candidates.iter().find(|candidate| candidate.group == *group)
    }

    /// These groups, and those on offer that cluster-autoscaler may raise along with any of them.
    pub fn with_similar(
        &self,
        mut groups: Vec<GroupId>,
        balancing: Option<&Balancing>,
    ) -> Vec<GroupId> {
        let Some(balancing) = balancing else { return groups };
        let (given, others): (Vec<_>, Vec<_>) =
            self.candidates.iter().partition(|option| groups.contains(&option.group));
        let similar = others.into_iter().filter(|other| {
            given
                .iter()
                .any(|one| balancing.are_similar(&one.template.labels, &other.template.labels))
        });
        groups.extend(similar.map(|option| option.group.clone()));
        groups
    }

    pub fn pods_in<'a>(&'a self, set: &'a PodSet) -> impl Iterator<Item = &'a PendingPod> {
        set.iter().filter_map(|index| self.pods.get(index as usize))
    }

    pub fn pods_where(&self, wanted: impl Fn(&PendingPod) -> bool) -> PodSet {
        (0..).zip(&self.pods).filter(|(_, pod)| wanted(pod)).map(|(index, _)| index).collect()
    }

    pub fn keys(&self, set: &PodSet) -> Vec<PodKey> {
        self.pods_in(set).map(|pod| pod.key).collect()
    }

    /// The pods that any of these groups would place.
    pub fn placed_by(&self, groups: &[GroupId]) -> PodSet {
        let candidates = self.candidates.iter().filter(|one| groups.contains(&one.group));
        candidates.fold(PodSet::new(), |all, one| all | &one.pods)
    }

    /// The option that a group of an `earlier` request would be in this one, going by the pods that
    /// are equivalent to those it placed then.
    pub fn carried_over(&self, earlier: &Self, group: &GroupId) -> Option<Candidate> {
        let option = earlier.candidate(group)?;
        let placed: HashSet<_> = earlier.pods_in(&option.pods).map(|pod| pod.equivalence).collect();
        let pods = self.pods_where(|pod| {
            pod.equivalence != 0 && !pod.zonal && placed.contains(&pod.equivalence)
        });
        let nodes = (self.work(&pods) / self.work_per_node_of(earlier, group)? - 1e-6)
            .ceil()
            .max(1.0) as u32;
        (!pods.is_empty()).then(|| Candidate { nodes, pods, ..option.clone() })
    }

    /// What the fullest node of the group's option would host, if its pods are alike.
    pub fn work_per_node(&self, group: &GroupId) -> Option<f64> {
        self.candidate(group).map(|option| self.fullest_node(option))
    }

    /// The same for a group that only an `earlier` request offered. A small request says little of
    /// how much a node holds, so this goes by the fullest that either request shows, size for size.
    pub fn work_per_node_of(&self, earlier: &Self, group: &GroupId) -> Option<f64> {
        let ours = earlier.candidate(group)?.template.capacity;
        let scaled = self.candidates.iter().map(|other| {
            let theirs = other.template.capacity;
            self.fullest_node(other)
                * if ours.min(theirs) == 0 { 1.0 } else { f64::from(ours) / f64::from(theirs) }
        });
        Some(scaled.fold(earlier.work_per_node(group)?, f64::max))
    }

    /// The work that fits on the whole nodes which these pods need, whichever option they get.
    pub fn least_room_for(&self, pods: &PodSet) -> f64 {
        let work = self.work(pods);
        let hosts = self.candidates.iter().filter(|option| !option.pods.is_disjoint(pods));
        let rooms = hosts
            .map(|option| self.fullest_node(option))
            .map(|each| (work / each - 1e-6).ceil() * each);
        rooms.reduce(f64::min).unwrap_or(work)
    }

    fn fullest_node(&self, option: &Candidate) -> f64 {
        let pods = option.pods.len().max(1);
        self.work(&option.pods) / pods as f64 * pods.div_ceil(option.nodes.max(1).into()) as f64
    }

    /// The pending work in `set`, in vCPU equivalents.
    pub fn work(&self, set: &PodSet) -> f64 {
        // Summed as integers, so that the order of pods can't tip a comparison.
        self.pods_in(set).map(|pod| u64::from(pod.work)).sum::<u64>().max(1) as f64 / 1000.0
    }
}

/// One way to scale up: "`nodes` more in `group` would place `pods`".
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub group: GroupId,
    /// At least one.
    pub nodes: u32,
    #[serde(with = "serde_with::As::<Indices>")]
    pub pods: PodSet,
    pub template: Template,
    /// The mean weight of its pods' preferred node affinities that the template meets.
    pub preference: u32,
}

impl Candidate {
    /// With no pods yet, and no template.
    pub fn new(group: GroupId, nodes: u32) -> Self {
        Self { group, nodes, pods: PodSet::new(), template: Template::default(), preference: 0 }
    }
}

serde_with::serde_conv!(
    pub Indices,
    PodSet,
    |set: &PodSet| set.iter().collect::<Vec<u32>>(),
    |indices: Vec<u32>| Ok::<_, std::convert::Infallible>(PodSet::from_iter(indices))
);

/// The node that cluster-autoscaler expects from a group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Template {
    pub labels: BTreeMap<String, String>,
    /// Its allocatable resources, as [`ResourceList::work`](super::ResourceList::work); zero if it came without any.
    pub capacity: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingPod {
    pub key: PodKey,
    /// Its requests, as [`ResourceList::work`](super::ResourceList::work).
    pub work: u32,
    /// How long it would rather wait for spot than fall back.
    #[serde(skip)]
    pub patience: Option<Duration>,
    /// It is one of ours, and nothing waits for it.
    #[serde(skip)]
    pub placeholder: bool,
    /// Its zone depends on where other pods are, so only the zone that was chosen is sure to suit it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub zonal: bool,
    /// Pods that have the same can be hosted by the same groups. It is zero where that is unknown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub equivalence: u64,
}

impl PendingPod {
    pub fn new(key: PodKey, work: u32) -> Self {
        Self { key, work, patience: None, placeholder: false, zonal: false, equivalence: 0 }
    }
}

/// Tells a pod from others across requests and restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PodKey(u64);

impl PodKey {
    pub fn new(namespace: &[u8], name: &[u8], uid: &[u8]) -> Self {
        let mut hasher = FnvHasher::default();
        for part in [namespace, b"/", name, b"/", uid] {
            hasher.write(part);
        }
        Self(hasher.finish())
    }

    /// The same for all pods that have had this name.
    pub fn of_name(namespace: &[u8], name: &[u8]) -> Self {
        Self::new(namespace, name, b"")
    }

    pub fn parse(text: &str) -> Option<Self> {
        u64::from_str_radix(text, 16).ok().map(Self)
    }
}

impl fmt::Display for PodKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
