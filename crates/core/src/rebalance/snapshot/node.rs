//! A node with its group, and with the pods that are on it.

use super::fit::fit;
use super::groups::{GroupInfo, GroupSnapshot};
use super::marks::PlannedMarks;
use super::pod::NamedPod;
use crate::model::{
    CapacityType, HOSTNAME_LABEL, Inventory, Node, NodeName, ResourceList, Role, TaintEffect,
    ZONE_LABEL, Zone,
};
use crate::settings::Rebalance;

/// A node's place in the snapshot, which is in the order of their names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeIndex(pub(super) usize);

/// The snapshot lends these only to be read.
pub struct NodeInfo<'a> {
    pub index: NodeIndex,
    pub name: &'a NodeName,
    /// As the API server has it, with the marks that earlier plans wrote.
    pub object: &'a Node,
    pub marks: PlannedMarks<'a>,
    pub group: Option<&'a GroupInfo>,
    pub market: Option<CapacityType>,
    /// Its zone label, if its group has a zone of that name.
    pub zone: Option<&'a Zone>,
    pub on_notice: bool,
    /// The pods that need another node if this one goes.
    pub work: Vec<NamedPod<'a>>,
    /// Such pods that are in their grace period.
    pub stopping: Vec<NamedPod<'a>>,
    /// Those of daemon sets, and mirror pods.
    pub daemons: Vec<NamedPod<'a>>,
    /// What its daemons leave.
    pub usable: ResourceList,
    /// What all pods and placeholders leave.
    pub free: ResourceList,
    /// What pods of a negative priority hold, such as overprovisioning. Ordinary pods preempt them.
    pub preemptible: ResourceList,
    /// CA takes their room to be free, and yet a placeholder can't have it.
    pub has_expendable_pods: bool,
    /// Room on it is promised to another node's pods.
    pub is_destination: bool,
}

impl<'a> NodeInfo<'a> {
    pub(super) fn new(
        index: NodeIndex,
        name: &'a NodeName,
        object: &'a Node,
        group: Option<&'a GroupInfo>,
        groups: &GroupSnapshot,
        settings: &Rebalance,
    ) -> Self {
        let machine = object.instance.as_ref();
        let labelled = object.label_among(&settings.spot_labels).is_some();
        let market = group.and_then(|info| info.market).or(labelled.then_some(CapacityType::Spot));
        let mut zones = group.iter().flat_map(|info| &info.group.zones);
        Self {
            index,
            name,
            object,
            marks: PlannedMarks::new(object, market, groups, settings),
            group,
            market,
            zone: zones.find(|zone| object.label(ZONE_LABEL) == Some(zone.as_ref())),
            on_notice: object.on_notice || machine.and_then(|id| groups.notice_of(id)).is_some(),
            work: Vec::new(),
            stopping: Vec::new(),
            daemons: Vec::new(),
            usable: object.allocatable.clone(),
            free: object.allocatable.clone(),
            preemptible: ResourceList::default(),
            has_expendable_pods: false,
            is_destination: false,
        }
    }

    pub(super) fn add(&mut self, pod: NamedPod<'a>) {
        self.free -= &pod.spec.requests;
        if pod.spec.priority < 0 && matches!(pod.role, Role::Work | Role::Expendable) {
            self.preemptible += &pod.spec.requests;
        }
        match pod.role {
            Role::Work if pod.gone_by.is_some() => self.stopping.push(pod),
            Role::Work => self.work.push(pod),
            Role::Resident => {
                self.usable -= &pod.spec.requests;
                self.daemons.push(pod);
            }
            Role::Placeholder { .. } => self.is_destination = true,
            Role::Expendable => self.has_expendable_pods = true,
        }
    }

    /// The work that a voluntary drain evicts. The rest, such as a Job's pod, is left to finish.
    pub fn pods_to_move(&self) -> impl Iterator<Item = NamedPod<'a>> {
        self.work.iter().copied().filter(|pod| !pod.spec.eviction.finishes)
    }

    /// One that loses its work if it is evicted, such as a Job's.
    pub fn unfinished(&self) -> Option<NamedPod<'a>> {
        self.work.iter().copied().find(|pod| pod.spec.eviction.finishes)
    }

    pub fn work_and_stopping(&self) -> impl Iterator<Item = NamedPod<'a>> {
        self.work.iter().chain(&self.stopping).copied()
    }

    /// Whether the pod could run here, if the node had this much room.
    pub fn suits(&self, pod: NamedPod<'_>, room: &ResourceList, inventory: &Inventory) -> bool {
        fit(pod, inventory, room, &self.object.taints, |key| self.object.label(key)).is_ok()
    }

    /// It takes pods, and neither the cloud, CA nor a drain is about to take it away.
    pub fn is_available(&self) -> bool {
        self.object.open
            && !self.on_notice
            && !self.object.is_being_removed()
            && self.marks.drain().is_none()
    }

    /// The API server shows our `NoSchedule` taint. Until then an evicted pod could come back.
    pub fn is_closed(&self) -> bool {
        self.object.marks.taint == Some(TaintEffect::NoSchedule)
    }

    pub fn is_spot(&self) -> bool {
        self.market == Some(CapacityType::Spot)
    }

    pub fn hostname(&self) -> &'a str {
        self.object.label(HOSTNAME_LABEL).unwrap_or(self.name.as_ref())
    }

    /// The largest share of any resource that its work requests.
    pub fn utilization(&self) -> f64 {
        let requests: ResourceList = self.work.iter().map(|pod| &pod.spec.requests).sum();
        requests.share_of(&self.usable)
    }

    pub fn price(&self) -> f64 {
        self.group.map_or(0.0, |group| group.price)
    }
}
