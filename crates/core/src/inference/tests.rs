use jiff::Timestamp;

use super::*;
use crate::model::{AutoscalerFlags, Size};
use crate::settings::{Pattern, StatedGroup};
use crate::state::{CaGroupStatus, CaStatus, Groups};

const SPOT: (&str, &str) = ("node.kubernetes.io/lifecycle", "spot");
const GARDENER: &str = "worker.gardener.cloud/pool";
const KOPS: &str = "kops.k8s.io/instancegroup";

#[derive(Default)]
struct Cluster {
    inference: Inference,
    status: CaView,
    settings: Settings,
}

impl Cluster {
    /// Each group with how many Nodes the status gives it.
    fn of(groups: &[(&str, u32)]) -> Self {
        let mut cluster = Self::default();
        cluster.report(groups);
        cluster
    }

    fn report(&mut self, groups: &[(&str, u32)]) {
        let mut status = CaStatus::default();
        for &(id, live) in groups {
            let size = Size { desired: live, live, max: 9, ..Size::default() };
            status.groups.insert(id.into(), CaGroupStatus { size, backoff: None });
            self.inference.take_on(id.into());
        }
        let flags = AutoscalerFlags::default();
        self.status.update(status, &Groups::default(), &flags, Timestamp::UNIX_EPOCH);
    }

    /// An m5.large of four vCPUs. Its name is the end of its provider id.
    fn node(&mut self, id: &str, zone: &str, labels: &[(&str, &str)]) -> &mut Self {
        let labels = [(INSTANCE_TYPE_LABEL, "m5.large"), (ZONE_LABEL, zone)]
            .into_iter()
            .chain(labels.iter().copied());
        let node = Node {
            instance: Some(id.into()),
            labels: Arc::new(labels.map(|(key, value)| (key.into(), value.into())).collect()),
            capacity: ResourceList::new(4.0, 16.0),
            ..Node::default()
        };
        self.inference.node_read(&id.rsplit('/').next().unwrap().into(), &node, &self.settings);
        self
    }

    fn group(&mut self, id: &str) -> NodeGroup {
        let groups =
            self.inference.groups(&self.status, &self.settings, &InstanceTypeInfo::opaque, true);
        groups.into_iter().find(|(other, _)| other.as_ref() == id).unwrap().1.unwrap()
    }

    fn members(&mut self, id: &str) -> String {
        let machines = self.group(id).instances.unwrap_or_default();
        let names = machines.iter().map(|machine| machine.as_ref().rsplit('/').next().unwrap());
        names.collect::<Vec<_>>().join(" ")
    }

    /// Its purchase type and instance type.
    fn kind(&mut self, id: &str) -> Option<(Purchase, String)> {
        let launch = self.group(id).launch?;
        Some((launch.purchase, launch.machines[0].instance_type.as_ref().into()))
    }
}

#[test]
fn a_shoots_nodes_go_by_their_machines_names_or_else_by_pool_and_the_order_of_zones() {
    let ids = ["web-z1", "web-z2", "web-spot-z1"].map(|end| format!("shoot--a--b-{end}"));
    let groups = [(&*ids[0], 1), (&*ids[1], 1), (&*ids[2], 1)];
    let mut by_pool = Cluster::of(&groups);
    by_pool.node("p", "zone-b", &[(GARDENER, "web")]).node("q", "zone-a", &[(GARDENER, "web")]);
    by_pool.node("r", "zone-a", &[(GARDENER, "web-spot")]);
    assert_eq!(ids.each_ref().map(|id| by_pool.members(id)), ["q", "p", "r"]);

    let mut by_name = Cluster::of(&groups);
    let machine = ("node.gardener.cloud/machine-name", "shoot--a--b-web-z1-5d4c8-x7k2p");
    by_name.node("p", "zone-b", &[(GARDENER, "web"), machine]);
    assert_eq!(ids.each_ref().map(|id| by_name.members(id)), ["p", "", ""]);
}

#[test]
fn a_pool_is_not_mistaken_for_one_whose_name_begins_or_ends_with_its_own() {
    let uuid = "7cc9a5d2-0b3e-41f6-8d57-2e90c4b1a6f3";
    let platforms = [
        (KOPS, "POOL.prod.k8s.local".to_owned()),
        (KOPS, "projects/p/zones/us-east1-b/instanceGroups/b-POOL-prod-k8s-local".into()),
        ("eks.amazonaws.com/nodegroup", format!("eks-POOL-{uuid}")),
        (GARDENER, "shoot--a--b-POOL-z1".into()),
    ];
    for (label, pattern) in platforms {
        let pools = ["web", "web-spot", "old-web"];
        let ids = pools.map(|pool| pattern.replace("POOL", pool));
        let mut cluster = Cluster::of(&ids.each_ref().map(|id| (&**id, 1)));
        for (node, pool) in ["p", "q", "r"].into_iter().zip(pools) {
            cluster.node(node, "us-east1-b", &[(label, pool)]);
        }
        assert_eq!(ids.each_ref().map(|id| cluster.members(id)), ["p", "q", "r"], "{pattern}");
    }
}

#[test]
fn a_scale_set_is_named_in_its_nodes_provider_ids_and_a_machine_deployment_in_their_names() {
    let deployments = ["MachineDeployment/default/md", "MachineDeployment/default/md-big"];
    let mut cluster =
        Cluster::of(&[("aks-Spot-1-vmss", 1), (deployments[0], 1), (deployments[1], 1)]);
    cluster.node("azure:///subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachineScaleSets/aks-spot-1-vmss/virtualMachines/7", "0", &[]);
    cluster.node("md-x7k2p-9ssjw", "a", &[]).node("md-big-x7k2p-9ssjw", "a", &[]);
    assert_eq!(cluster.members("aks-Spot-1-vmss"), "7");
    assert_eq!(deployments.map(|id| cluster.members(id)), ["md-x7k2p-9ssjw", "md-big-x7k2p-9ssjw"]);
}

#[test]
fn a_group_with_no_node_is_as_it_was_or_as_stated_or_like_its_pool_and_is_otherwise_unknown() {
    let mut cluster =
        Cluster::of(&[("s-web-z1", 1), ("s-web-z2", 0), ("s-gpu-z1", 0), ("s-new-z1", 0)]);
    cluster.settings.node_groups.push(StatedGroup {
        groups: Pattern::new("s-gpu-.*").unwrap(),
        instance_type: Some("g5.xlarge".into()),
        purchase: Some(CapacityType::Spot),
    });
    let spot = |name: &str| Some((CapacityType::Spot.into(), name.to_owned()));
    assert_eq!(
        cluster.node("p", "a", &[(GARDENER, "web"), SPOT]).kind("s-web-z1"),
        spot("m5.large")
    );

    cluster.inference.node_gone(&"p".into());
    cluster.report(&[("s-web-z1", 0), ("s-web-z2", 0), ("s-gpu-z1", 0), ("s-new-z1", 0)]);
    assert_eq!(
        ["s-web-z1", "s-web-z2", "s-gpu-z1", "s-new-z1"].map(|id| cluster.kind(id)),
        [spot("m5.large"), spot("m5.large"), spot("g5.xlarge"), None]
    );
}

#[test]
fn nodes_correct_a_guessed_size_and_give_zones_to_a_group_that_names_none() {
    let mut cluster = Cluster::of(&[]);
    cluster.node("p", "us-east1-b", &[]);
    for (is_guessed, cpu) in [(true, 4000), (false, 2000)] {
        let capacity = ResourceList::new(2.0, 8.0);
        let machine =
            InstanceTypeInfo { capacity, is_guessed, ..InstanceTypeInfo::opaque("M5.large") };
        let launch = Launch::new(Purchase::ON_DEMAND, vec![machine]);
        let mut group =
            NodeGroup::new("g".into(), Some(launch), vec![Zone::any()], Size::default());
        cluster.inference.complete(&mut group);
        assert_eq!(group.launch.unwrap().machines[0].capacity.cpu, cpu);
        assert_eq!(group.zones, ["us-east1-b".into()]);
    }
}
