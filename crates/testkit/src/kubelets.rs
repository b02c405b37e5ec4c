//! Plays every kubelet: the fake cloud's machines join and leave, and their pods start and stop.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::cloud::FakeCloud;
use super::control_plane::ControlPlane;

#[derive(Default)]
pub struct Kubelets {
    pub boot: Duration,
    /// While set, no pod becomes Ready.
    pub stalled: bool,
    /// Each node's group, by the node's name.
    pub groups: BTreeMap<String, String>,
    /// As the last round found them, before it changed any.
    pub pods: Vec<Value>,
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

impl Kubelets {
    /// Returns how many nodes joined.
    pub async fn round(&mut self, cluster: &ControlPlane, cloud: &FakeCloud) -> usize {
        let mut machines = BTreeMap::new();
        for group in &cloud.account().groups {
            let booted =
                group.instances.iter().filter(|one| one.launched + self.boot <= Timestamp::now());
            machines.extend(booted.map(|one| {
                (one.id.clone(), (group.name.clone(), one.provider_id(), group.node_labels()))
            }));
        }
        for (node, _) in self.groups.extract_if(.., |node, _| !machines.contains_key(node)) {
            cluster.delete(&format!("/api/v1/nodes/{node}")).await;
        }
        let before = self.groups.len();
        for (node, (group, provider_id, labels)) in machines {
            if self.groups.insert(node.clone(), group).is_none() {
                cluster.add_labelled_node(&node, &provider_id, 4, labels).await;
            }
        }

        self.pods = cluster.list("/api/v1/pods").await;
        for pod in self.pods.iter().filter(|pod| pod["spec"]["nodeName"].is_string()) {
            let namespace = pod["metadata"]["namespace"].as_str().unwrap();
            let path = format!("/api/v1/namespaces/{namespace}/pods/{}", name(pod));
            // Either may find that the pod has just gone.
            if pod["metadata"]["deletionTimestamp"].is_string() {
                cluster.send("DELETE", &path, &json!({"gracePeriodSeconds": 0})).await.ok();
            } else if pod["status"]["phase"] != "Running" && !self.stalled {
                let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
                cluster
                    .send("PATCH", &format!("{path}/status"), &json!({"status": status}))
                    .await
                    .ok();
            }
        }
        self.groups.len() - before
    }

    /// The nodes of the app's pods that are Ready and not stopping.
    pub fn serving(&self, app: &str) -> impl Iterator<Item = &str> {
        let serves = move |pod: &&Value| {
            pod["metadata"]["labels"]["app"] == app
                && pod["status"]["phase"] == "Running"
                && pod["metadata"]["deletionTimestamp"].is_null()
        };
        self.pods.iter().filter(serves).map(|pod| pod["spec"]["nodeName"].as_str().unwrap())
    }

    pub fn serving_in(&self, group: &str, app: &str) -> usize {
        self.serving(app)
            .filter(|node| self.groups.get(*node).is_some_and(|one| one == group))
            .count()
    }

    pub fn nodes_of(&self, group: &str) -> Vec<String> {
        self.groups.iter().filter(|(_, of)| *of == group).map(|(node, _)| node.clone()).collect()
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Value> {
        self.pods
            .iter()
            .filter(|pod| pod["metadata"]["labels"]["spot-expander.io/placeholder"].is_string())
    }
}
