//! The inventory arranged by node. A plan is worked out by changing this, so each step sees the
//! state that those before it will leave.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;

use super::GroupSnapshot;
use super::groups::GroupInfo;
use crate::model::{
    CapacityType, Inventory, NamespacedName, Node, NodeMarks, NodeName, Pod, PodKey, ResourceList,
    Role, TimestampExt,
};
use crate::settings::Settings;

/// Any pod is without a node for a moment, and one that has been for long is not waiting for us.
const NEWLY_PENDING: Range<Duration> = Duration::from_secs(3)..Duration::from_mins(5);

pub(super) type NamedPod<'a> = (&'a NamespacedName, &'a Pod);

pub(super) struct ClusterSnapshot<'a> {
    pub inventory: &'a Inventory,
    pub groups: &'a GroupSnapshot,
    pub settings: &'a Settings,
    pub now: Timestamp,
    pub nodes: Vec<NodeInfo<'a>>,
    /// By the pod that each stands for, with the node that it is bound to.
    pub placeholders: HashMap<PodKey, (&'a NamespacedName, Option<usize>)>,
    /// One of the real pods that have newly gone pending.
    pub pending: Option<&'a NamespacedName>,
    /// By its place in the snapshot, a node of that group.
    pub samples: HashMap<usize, usize>,
}

/// A node with what is on it.
pub(super) struct NodeInfo<'a> {
    pub name: &'a NodeName,
    pub object: &'a Node,
    /// Its group, with that group's place in the snapshot.
    pub group: Option<(usize, &'a GroupInfo)>,
    pub market: Option<CapacityType>,
    pub on_notice: bool,
    /// The pods that a drain would have to evict, and those that are stopping.
    pub work: Vec<NamedPod<'a>>,
    pub leaving: Vec<NamedPod<'a>>,
    /// What its residents leave, and what everything does.
    pub usable: ResourceList,
    pub free: ResourceList,
    /// Room on it is promised to another node's pods.
    pub receives: bool,
    /// As they should be.
    pub marks: NodeMarks,
}

impl<'a> ClusterSnapshot<'a> {
    pub fn new(
        inventory: &'a Inventory,
        groups: &'a GroupSnapshot,
        settings: &'a Settings,
        now: Timestamp,
    ) -> Self {
        let infos = groups.groups.iter().enumerate();
        let machines: HashMap<_, _> = infos
            .flat_map(|one| one.1.group.instances.iter().flatten().map(move |id| (id, one)))
            .collect();
        let nodes = inventory.nodes.iter().map(|(name, node)| {
            let machine = node.instance.as_ref();
            let group = machine.and_then(|id| machines.get(id)).copied();
            let mut spot_labels = settings.rebalance.spot_labels.iter();
            let labelled = spot_labels.any(|(key, value)| node.label(key) == Some(value));
            NodeInfo {
                name,
                object: node,
                group,
                market: group
                    .and_then(|(_, one)| one.market)
                    .or(labelled.then_some(CapacityType::Spot)),
                on_notice: node.on_notice
                    || machine.is_some_and(|id| groups.interruptions.is_on_notice(id)),
                work: Vec::new(),
                leaving: Vec::new(),
                usable: node.allocatable.clone(),
                free: node.allocatable.clone(),
                receives: false,
                marks: node.marks.clone(),
            }
        });
        let nodes: Vec<_> = nodes.collect();
        let sound = nodes.iter().enumerate().filter(|(_, node)| node.is_sound());
        let samples = sound.filter_map(|(at, node)| Some((node.group?.0, at))).collect();
        let (placeholders, pending) = (HashMap::new(), None);
        let mut cluster =
            Self { inventory, groups, settings, now, nodes, placeholders, pending, samples };
        cluster.place_pods();
        cluster
    }

    fn place_pods(&mut self) {
        let places: HashMap<_, _> = self.inventory.nodes.keys().zip(0..).collect();
        for (name, pod) in &self.inventory.pods {
            let bound = pod.node.as_ref().and_then(|node| places.get(node)).copied();
            let mut at: Option<usize> = bound;
            match &pod.role {
                Role::Placeholder { of, host } if pod.gone_by.is_none() => {
                    self.placeholders.insert(*of, (name, bound));
                    at = bound.or(host.as_ref().and_then(|node| places.get(node)).copied());
                }
                Role::Work if pod.node.is_none() && pod.gone_by.is_none() => {
                    let is_new = NEWLY_PENDING.contains(&self.now.after(pod.created));
                    self.pending = self.pending.or(is_new.then_some(name));
                }
                _ => {}
            }
            let Some(node) = at.map(|at| &mut self.nodes[at]) else { continue };
            node.free -= &pod.spec.requests;
            match pod.role {
                Role::Work if pod.gone_by.is_some() => node.leaving.push((name, pod)),
                Role::Work => node.work.push((name, pod)),
                Role::Resident => node.usable -= &pod.spec.requests,
                Role::Placeholder { .. } => node.receives = true,
                Role::Expendable => {}
            }
        }
    }
}

impl NodeInfo<'_> {
    /// It takes pods, and nobody is about to take it away.
    pub fn is_sound(&self) -> bool {
        self.object.open
            && !self.on_notice
            && !self.object.is_being_removed()
            && self.marks.drain.is_none()
    }

    /// The share of it that its work requests.
    pub fn load(&self) -> f64 {
        let requests: ResourceList = self.work.iter().map(|(_, pod)| &pod.spec.requests).sum();
        requests.share_of(&self.usable)
    }

    pub fn price(&self) -> f64 {
        self.group.map_or(0.0, |(_, one)| one.price)
    }
}
