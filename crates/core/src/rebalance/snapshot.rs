//! The inventory arranged by node. A plan is worked out by changing this, so each step sees the
//! state that those before it will leave.

use std::cell::RefCell;
use std::collections::HashMap;

use jiff::Timestamp;

use super::GroupSnapshot;
use super::groups::GroupInfo;
use super::neighbours::Neighbours;
use super::returns::Targets;
use crate::model::{
    CapacityType, HOSTNAME_LABEL, Inventory, NamespacedName, Node, NodeMarks, NodeName, Pod,
    PodKey, ResourceList, Role, ZONE_LABEL, Zone,
};
use crate::settings::Settings;

pub(super) type NamedPod<'a> = (&'a NamespacedName, &'a Pod);

pub(super) struct ClusterSnapshot<'a> {
    pub inventory: &'a Inventory,
    pub groups: &'a GroupSnapshot,
    pub settings: &'a Settings,
    pub now: Timestamp,
    pub nodes: Vec<NodeInfo<'a>>,
    /// By the pod that each stands for.
    pub placeholders: HashMap<PodKey, Placeholder<'a>>,
    /// The real pods that have no node.
    pub pending: Vec<NamedPod<'a>>,
    pub neighbours: Neighbours<'a>,
    pub targets: RefCell<Targets<'a>>,
    /// By its place in the snapshot, a node of that group.
    pub samples: HashMap<usize, usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Placeholder<'a> {
    pub name: &'a NamespacedName,
    pub pod: &'a Pod,
    /// The node that it is bound to.
    pub at: Option<usize>,
}

/// A node with what is on it.
pub(super) struct NodeInfo<'a> {
    pub name: &'a NodeName,
    pub object: &'a Node,
    /// Its group, with that group's place in the snapshot.
    pub group: Option<(usize, &'a GroupInfo)>,
    pub market: Option<CapacityType>,
    /// Its zone label, if its group has a zone of that name.
    pub zone: Option<&'a Zone>,
    pub on_notice: bool,
    /// The pods that a drain would have to evict, and those that are stopping.
    pub work: Vec<NamedPod<'a>>,
    pub leaving: Vec<NamedPod<'a>>,
    pub residents: Vec<NamedPod<'a>>,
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
                zone: group.and_then(|(_, one)| {
                    one.group
                        .zones
                        .iter()
                        .find(|zone| node.label(ZONE_LABEL) == Some(zone.as_ref()))
                }),
                on_notice: node.on_notice
                    || machine.is_some_and(|id| groups.interruptions.notice_of(id).is_some()),
                work: Vec::new(),
                leaving: Vec::new(),
                residents: Vec::new(),
                usable: node.allocatable.clone(),
                free: node.allocatable.clone(),
                receives: false,
                marks: node.marks.clone(),
            }
        });
        let nodes: Vec<_> = nodes.collect();
        let sound = nodes.iter().enumerate().filter(|(_, node)| node.is_sound());
        let samples = sound.filter_map(|(at, node)| Some((node.group?.0, at))).collect();
        let (placeholders, pending, targets) = Default::default();
        let neighbours = Neighbours::new(inventory);
        let mut cluster = Self {
            inventory,
            groups,
            settings,
            now,
            nodes,
            placeholders,
            pending,
            neighbours,
            targets,
            samples,
        };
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
                    self.placeholders.insert(*of, Placeholder { name, pod, at: bound });
                    at = bound.or(host.as_ref().and_then(|node| places.get(node)).copied());
                }
                Role::Work if pod.node.is_none() && pod.gone_by.is_none() => {
                    self.pending.push((name, pod));
                }
                _ => {}
            }
            let Some(at) = at else { continue };
            if !matches!(pod.role, Role::Placeholder { .. }) {
                self.neighbours.add((name, pod), at);
            }
            let node = &mut self.nodes[at];
            node.free -= &pod.spec.requests;
            match pod.role {
                Role::Work if pod.gone_by.is_some() => node.leaving.push((name, pod)),
                Role::Work => node.work.push((name, pod)),
                Role::Resident => {
                    node.usable -= &pod.spec.requests;
                    node.residents.push((name, pod));
                }
                Role::Placeholder { .. } => node.receives = true,
                Role::Expendable => {}
            }
        }
        // A pod counts where it is going too.
        for &pod in
            self.nodes.iter().filter(|node| node.marks.drain.is_some()).flat_map(|node| &node.work)
        {
            if let Some(at) =
                self.placeholders.get(&pod.1.key).and_then(|placeholder| placeholder.at)
            {
                self.neighbours.add(pod, at);
            }
        }
    }
}

impl<'a> NodeInfo<'a> {
    /// The work that a drain of our choice evicts. The rest is left to finish.
    pub fn movers(&self) -> impl Iterator<Item = NamedPod<'a>> + Clone {
        self.work.iter().copied().filter(|(_, pod)| !pod.spec.eviction.finishes)
    }

    pub fn hostname(&self) -> &'a str {
        self.object.label(HOSTNAME_LABEL).unwrap_or(self.name.as_ref())
    }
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
