//! A cluster small enough to read, on which plans are carried out at once.

use std::sync::Arc;
use std::time::Duration;

use crate::engine::tests::fixtures::{Group, Scene, on_demand, spot};
use crate::model::{
    EvictionTerms, Inventory, LabelSelector, NamespacedName, Node, Owner, Pdb, Pod, PodKey,
    Requirement, ResourceList, Role, SchedulingSpec, TaintEffect, TimestampExt,
};
use crate::rebalance::{
    Eviction, GroupSnapshot, NodePatch, Peaks, Plan, PlanSummary, Reservation, plan,
};
use crate::settings::{Cap, Rebalance, ReturnMode};

pub const NOTHING: &str = "";

pub struct Cluster {
    pub scene: Scene,
    pub inventory: Inventory,
    pub summary: PlanSummary,
    peaks: Peaks,
    pub peaks_readable: bool,
}

pub fn named(name: &str) -> NamespacedName {
    NamespacedName::new("shop", name)
}

/// `od-1` has its room on `spot-1`.
pub fn reserved() -> Cluster {
    let mut cluster = Cluster::returning();
    cluster.add("od-1", "ab");
    assert_eq!(cluster.round(), "reserve ab");
    cluster.add("spot-1", "");
    cluster.bind("spot-1");
    cluster
}

fn cpus(count: i64) -> ResourceList {
    ResourceList { cpu: count * 1000, ..ResourceList::default() }
}

impl Cluster {
    /// With the groups `spot` and `od`, both in zone `a`, and no cap on drains.
    pub fn with(edit: impl FnOnce(&mut Rebalance)) -> Self {
        Self::of([spot("spot", "m5.large", "a", 0.03), on_demand("od", 0.1)], edit)
    }

    pub fn of(groups: impl IntoIterator<Item = Group>, edit: impl FnOnce(&mut Rebalance)) -> Self {
        let mut scene = Scene::new(groups).beside_release(36);
        scene.settings().rebalance.max_drains = Cap::Share(1.0);
        scene.settings().rebalance.placeholder_image = "pause".into();
        edit(&mut scene.settings().rebalance);
        Self {
            scene,
            inventory: Inventory::default(),
            summary: PlanSummary::default(),
            peaks: Peaks::new(),
            peaks_readable: true,
        }
    }

    pub fn returning() -> Self {
        Self::with(|settings| settings.returns.mode = ReturnMode::Always)
    }

    pub fn settings(&mut self) -> &mut Rebalance {
        &mut self.scene.settings().rebalance
    }

    /// A day old, with four vCPUs, and with one pod of a vCPU for each letter of `pods`. Its group is
    /// its name up to the dash, and in `od` it was a fallback.
    pub fn add(&mut self, name: &str, pods: &str) -> &mut Node {
        let (group, _) = name.split_once('-').unwrap();
        self.scene.edit(group, |group| {
            group.instances.get_or_insert_default().insert(name.into());
            (group.size.live, group.size.desired) = (group.size.live + 1, group.size.desired + 1);
        });
        for letter in pods.chars() {
            self.add_pod(&letter.to_string(), Some(name));
        }
        let created = self.scene.now.minus(Duration::from_hours(24));
        let node = self.inventory.nodes.entry(name.into()).or_default();
        *node = Node {
            instance: Some(name.into()),
            created,
            allocatable: cpus(4),
            open: true,
            ..Node::default()
        };
        node.marks.fallback = group == "od";
        node
    }

    pub fn add_pod(&mut self, name: &str, node: Option<&str>) -> &mut Pod {
        let pod = Pod {
            key: PodKey::new(b"", name.as_bytes(), b""),
            uid: name.into(),
            role: Role::Work,
            node: node.map(Into::into),
            created: self.scene.now,
            ready: node.is_some(),
            owner: None,
            gone_by: None,
            labels: Arc::new([("app".into(), name.into())].into()),
            spec: Arc::new(SchedulingSpec {
                requests: cpus(1),
                eviction: EvictionTerms { replaced_at_once: true, ..EvictionTerms::default() },
                ..SchedulingSpec::default()
            }),
            claims: Vec::new(),
        };
        self.inventory.pods.entry(named(name)).insert_entry(pod).into_mut()
    }

    /// Makes these pods the replicas of one workload.
    pub fn own(&mut self, pods: &str, owner: &str) {
        let owner = Arc::new(Owner {
            key: PodKey::new(b"", owner.as_bytes(), b"owner"),
            deployment: Some(owner.into()),
        });
        for letter in pods.chars() {
            self.pod(&letter.to_string()).owner = Some(Arc::clone(&owner));
        }
    }

    pub fn add_budget(&mut self, name: &str, pods: &str, allowed: u32) {
        let values = pods.chars().map(String::from).collect();
        let selector =
            LabelSelector(vec![Requirement { values, ..Requirement::equals("app", "") }]);
        self.inventory.pdbs.insert(named(name), Pdb { selector, allowed });
    }

    pub fn node(&mut self, name: &str) -> &mut Node {
        self.inventory.nodes.get_mut(&name.into()).unwrap()
    }

    pub fn pod(&mut self, name: &str) -> &mut Pod {
        self.inventory.pods.get_mut(&named(name)).unwrap()
    }

    pub fn spec(&mut self, pod: &str) -> &mut SchedulingSpec {
        Arc::make_mut(&mut self.pod(pod).spec)
    }

    pub fn remove(&mut self, pods: &str) -> &mut Self {
        self.inventory.pods.retain(|name, _| !pods.contains(&*name.name));
        self
    }

    /// The scheduler binds every placeholder: to its own host, or else to this node.
    pub fn bind(&mut self, node: &str) -> &mut Self {
        for pod in self.inventory.pods.values_mut() {
            if let Role::Placeholder { host, .. } = &pod.role {
                pod.node = Some(host.clone().unwrap_or(node.into()));
                pod.ready = true;
            }
        }
        self
    }

    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        self.scene.wait(seconds);
        self
    }

    /// Carries out one plan, and returns what it did to pods, as in "evict ab, reserve c".
    pub fn round(&mut self) -> String {
        let (engine, now) = (&self.scene.engine, self.scene.now);
        let groups = GroupSnapshot::of(engine.picker(now));
        let stored = self.peaks_readable.then_some(&self.peaks);
        let Plan { peaks, release, patch, evict, reserve, summary } =
            plan(&self.inventory, &groups, stored, engine.settings(), now);
        self.scene.engine.planned(summary.clone(), false, now);
        (self.peaks, self.summary) = (peaks, summary);
        let (mut released, mut evicted, mut reserved) = (Vec::new(), Vec::new(), Vec::new());
        for placeholder in release {
            self.inventory.pods.remove(&placeholder);
            released.push(placeholder.name.replace('*', ""));
        }
        for NodePatch { node, to, .. } in patch {
            self.node(node.as_ref()).marks = to;
        }
        for Eviction { pod, makes_way, surge, .. } in evict {
            self.inventory.pods.retain(|name, _| Some(name) != makes_way.as_ref());
            self.pod(&pod.name).gone_by =
                surge.is_none().then(|| now.plus(Duration::from_secs(30)));
            evicted.push(pod.name.to_string());
        }
        for Reservation { pod: of, host, mut spec, also, .. } in reserve {
            Arc::make_mut(&mut spec).affinity = spec.affinity.and(&also);
            let real = self.inventory.pods.values().find(|pod| pod.key == of);
            let name = real.map_or(reserved.len().to_string(), |pod| pod.uid.to_string());
            let placeholder = self.add_pod(&format!("{name}*"), None);
            (placeholder.role, placeholder.spec) = (Role::Placeholder { of, host }, spec);
            reserved.push(name);
        }
        let done = [("release", released), ("evict", evicted), ("reserve", reserved)];
        let done = done.into_iter().filter(|(_, pods)| !pods.is_empty()).map(|(verb, mut pods)| {
            pods.sort();
            format!("{verb} {}", pods.concat())
        });
        done.collect::<Vec<_>>().join(", ")
    }

    /// Enough rounds to go from bound placeholders to evictions.
    pub fn rounds(&mut self) -> String {
        let all = [self.round(), self.round(), self.round()];
        all.into_iter().filter(|done| !done.is_empty()).collect::<Vec<_>>().join(", ")
    }

    /// As `status` tells of the node.
    pub fn says(&self, node: &str) -> String {
        self.summary.nodes.get(&node.into()).map(ToString::to_string).unwrap_or_default()
    }

    pub fn tainted(&self, effect: TaintEffect) -> String {
        self.nodes_where(|node| node.marks.taint == Some(effect))
    }

    pub fn nodes_where(&self, holds: impl Fn(&Node) -> bool) -> String {
        let nodes = self.inventory.nodes.iter().filter(|(_, node)| holds(node));
        nodes.map(|(name, _)| name.as_ref()).collect::<Vec<_>>().join(" ")
    }

    pub fn restrained(&self) -> String {
        self.nodes_where(|node| node.marks != node.marks.inert())
    }
}
