//! What cluster-autoscaler asks. Pods carry secrets, so nothing of a pod gets this far but a
//! hash of its identity, its size, and its patience.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::Hasher;
use std::time::Duration;

use fnv::FnvHasher;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Amounts, Balancing, CapacityType, GroupId, ResourceList};

/// A pod that requests nothing still takes one of a node's slots.
const LEAST_WORK: u32 = 10;
const NAME_BITS: u64 = (1 << 40) - 1;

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
            given.iter().any(|option| {
                balancing.are_similar(&option.template.labels, &other.template.labels)
            })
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
        let candidates = self.candidates.iter().filter(|option| groups.contains(&option.group));
        candidates.fold(PodSet::new(), |all, option| all | &option.pods)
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
    #[serde(skip)]
    pub allocatable: Amounts,
}

impl Template {
    pub fn new(labels: BTreeMap<String, String>, allocatable: &ResourceList) -> Self {
        Self { labels, capacity: allocatable.work(), allocatable: allocatable.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingPod {
    pub key: PodKey,
    /// Its requests, as [`ResourceList::work`](super::ResourceList::work).
    pub work: u32,
    #[serde(skip)]
    pub requests: Amounts,
    /// How long it would rather wait for spot than fall back.
    #[serde(skip)]
    pub patience: Option<Duration>,
    /// Set if it is one of ours, for which nothing waits, to the only kind of node that it may get.
    #[serde(skip)]
    pub placeholder: Option<CapacityType>,
    /// It has a `DoNotSchedule` spread over zones.
    #[serde(skip)]
    pub hard_zone_spread: bool,
    #[serde(skip)]
    pub unschedulable_since: Option<Timestamp>,
}

impl PendingPod {
    /// One that requests only CPU, in thousandths.
    pub fn new(key: PodKey, cpu: u32) -> Self {
        let requests = Amounts::new(cpu, 1);
        Self {
            key,
            work: cpu,
            requests,
            patience: None,
            placeholder: None,
            hard_zone_spread: false,
            unschedulable_since: None,
        }
    }

    pub fn requesting(key: PodKey, requests: &ResourceList) -> Self {
        Self { requests: requests.into(), ..Self::new(key, requests.work().max(LEAST_WORK)) }
    }

    pub fn is_real(&self) -> bool {
        self.placeholder.is_none()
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

    /// The same for all pods that have had this name. Its low bits are of the name alone.
    pub fn of_name(namespace: &[u8], name: &[u8]) -> Self {
        let (namespace, name) = (Self::new(namespace, b"", b""), Self::new(b"", name, b""));
        Self(namespace.0 & !NAME_BITS | name.0 & NAME_BITS)
    }

    /// Whether two [names](Self::of_name) differ at most in their namespaces.
    pub fn is_namesake_of(self, other: Self) -> bool {
        (self.0 ^ other.0) & NAME_BITS == 0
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
