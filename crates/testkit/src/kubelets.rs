//! Plays every kubelet: the fake cloud's machines join and leave, and their pods start and stop.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::cloud::FakeCloud;
use super::control_plane::ControlPlane;

#[derive(Default)]
pub struct Kubelets {
    pub boot: Duration,
    /// A pod takes from this to twice this to be Ready. A placeholder only sleeps, and is at once.
    pub start: Duration,
    /// While set, no pod but a placeholder becomes Ready.
    pub stalled: bool,
    /// These nodes start no pod at all.
    pub broken: BTreeSet<String>,
    /// These apps' pods don't stop when they are told to.
    pub lingering: BTreeSet<&'static str>,
    /// Each node's group, by the node's name.
    pub groups: BTreeMap<String, String>,
    /// As the last round found them, before it changed any.
    pub pods: Vec<Value>,
    /// Every pod that has had a node, by its uid.
    pub history: BTreeMap<String, Stay>,
    /// By app, the fewest pods that have served since [`watch`](Self::watch).
    pub fewest: BTreeMap<String, usize>,
}

/// One pod's time on its node.
pub struct Stay {
    pub app: String,
    pub group: String,
    pub since: Instant,
    /// It is stopping, or gone.
    pub ended: bool,
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

fn is_placeholder(pod: &Value) -> bool {
    pod["metadata"]["labels"]["spot-expander.io/placeholder"].is_string()
}

fn path(pod: &Value) -> String {
    format!(
        "/api/v1/namespaces/{}/pods/{}",
        pod["metadata"]["namespace"].as_str().unwrap(),
        name(pod)
    )
}

/// Four, or more for a larger size such as `16xlarge`.
fn cpus(instance_type: &str) -> u32 {
    let size = instance_type.split_once('.').and_then(|(_, size)| size.strip_suffix("xlarge"));
    4 * size.and_then(|times| times.parse().ok()).unwrap_or(1)
}

impl Kubelets {
    /// Returns how many nodes joined.
    pub async fn round(&mut self, cluster: &ControlPlane, cloud: &FakeCloud) -> usize {
        let joined = self.follow_machines(cluster, cloud).await;
        self.pods = cluster.list("/api/v1/pods").await;
        self.history.values_mut().for_each(|stay| stay.ended = true);
        for pod in &self.pods {
            let Some(node) = pod["spec"]["nodeName"].as_str() else { continue };
            let app = pod["metadata"]["labels"]["app"].as_str().unwrap_or_default();
            let uid = pod["metadata"]["uid"].as_str().unwrap();
            let stay = self.history.entry(uid.into()).or_insert_with(|| {
                let group = self.groups.get(node).cloned().unwrap_or_default();
                Stay { app: app.into(), group, since: Instant::now(), ended: false }
            });
            stay.ended = pod["metadata"]["deletionTimestamp"].is_string();
            let takes = self
                .start
                .mul_f64(1.0 + f64::from(u8::from_str_radix(&uid[..2], 16).unwrap()) / 255.0);
            let has_started = is_placeholder(pod) || !self.stalled && stay.since.elapsed() >= takes;
            // Either may find that the pod has just gone.
            if stay.ended && !self.lingering.contains(app) {
                cluster.send("DELETE", &path(pod), &json!({"gracePeriodSeconds": 0})).await.ok();
            } else if pod["status"]["phase"] == "Pending"
                && has_started
                && !self.broken.contains(node)
            {
                set_phase(cluster, pod, "Running").await;
            }
        }
        let mut fewest = std::mem::take(&mut self.fewest);
        for (app, fewest) in &mut fewest {
            *fewest = self.serving(app).count().min(*fewest);
        }
        self.fewest = fewest;
        joined
    }

    async fn follow_machines(&mut self, cluster: &ControlPlane, cloud: &FakeCloud) -> usize {
        let mut machines = BTreeMap::new();
        for group in &cloud.account().groups {
            let booted = group.instances.iter().enumerate();
            let booted = booted.filter(|(_, entry)| entry.launched + self.boot <= Timestamp::now());
            let cpus = cpus(&group.template().instance_type);
            machines.extend(booted.map(|(nth, entry)| {
                (entry.id.clone(), (group.name.clone(), cpus, cloud.node(group, nth)))
            }));
        }
        for (node, _) in self.groups.extract_if(.., |node, _| !machines.contains_key(node)) {
            cluster.delete(&format!("/api/v1/nodes/{node}")).await;
            // As the collector of a deleted node's pods would, for those that a controller replaces.
            let orphans = self.pods.iter().filter(|pod| pod["spec"]["nodeName"] == *node);
            for pod in orphans.filter(|pod| pod["metadata"]["ownerReferences"].is_array()) {
                cluster.send("DELETE", &path(pod), &json!({"gracePeriodSeconds": 0})).await.ok();
            }
        }
        let before = self.groups.len();
        for (node, (group, cpus, (provider_id, labels))) in machines {
            if self.groups.insert(node.clone(), group).is_none() {
                cluster.add_labelled_node(&node, &provider_id, cpus, labels).await;
            }
        }
        self.groups.len() - before
    }

    /// Ends the app's running pods, as a Job's end by themselves.
    pub async fn finish(&self, cluster: &ControlPlane, app: &str) {
        for pod in self.of(app).filter(|pod| pod["status"]["phase"] == "Running") {
            set_phase(cluster, pod, "Succeeded").await;
        }
    }

    /// Ends the pods that have a deadline, as if that had come.
    pub async fn expire(&self, cluster: &ControlPlane) {
        for pod in self.pods.iter().filter(|pod| pod["spec"]["activeDeadlineSeconds"].is_number()) {
            set_phase(cluster, pod, "Failed").await;
        }
    }

    /// Starts [`fewest`](Self::fewest) over for the app.
    pub fn watch(&mut self, app: &str) {
        self.fewest.insert(app.into(), self.serving(app).count());
    }

    pub fn of(&self, app: &str) -> impl Iterator<Item = &Value> {
        self.pods.iter().filter(move |pod| pod["metadata"]["labels"]["app"] == app)
    }

    /// The nodes of the app's pods that are Ready and not stopping.
    pub fn serving(&self, app: &str) -> impl Iterator<Item = &str> {
        let serves = |pod: &&Value| {
            pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
        };
        self.of(app).filter(serves).map(|pod| pod["spec"]["nodeName"].as_str().unwrap())
    }

    /// `group` may be only the start of a name, such as `spot` for `spot-a`.
    pub fn serving_in(&self, group: &str, app: &str) -> usize {
        self.serving(app)
            .filter(|node| self.groups.get(*node).is_some_and(|entry| entry.starts_with(group)))
            .count()
    }

    /// The groups of the app's pods that have stopped, or else of those that haven't, in order.
    pub fn stays(&self, app: &str, ended: bool) -> Vec<&str> {
        let stays = self.history.values().filter(|stay| stay.app == app && stay.ended == ended);
        let mut groups: Vec<_> = stays.map(|stay| stay.group.as_str()).collect();
        groups.sort_unstable();
        groups
    }

    pub fn nodes_of(&self, group: &str) -> Vec<String> {
        self.groups.iter().filter(|(_, of)| *of == group).map(|(node, _)| node.clone()).collect()
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Value> {
        self.pods.iter().filter(|pod| is_placeholder(pod))
    }
}

async fn set_phase(cluster: &ControlPlane, pod: &Value, phase: &str) {
    let ready = if phase == "Running" { "True" } else { "False" };
    let status = json!({"phase": phase, "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": Timestamp::now()}]});
    cluster.send("PATCH", &format!("{}/status", path(pod)), &json!({"status": status})).await.ok();
}
