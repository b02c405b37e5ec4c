//! A cluster with a real scheduler and real controllers, in which the test plays the autoscaler.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use spot_expander_testkit::cloud::{FakeCloud, on_demand, spot};
use spot_expander_testkit::control_plane::ControlPlane;
use spot_expander_testkit::eventually;
use spot_expander_testkit::kubelets::{Kubelets, name};
use spot_expander_testkit::manifests::{
    items, {self},
};
use spot_expander_testkit::sidecar::{Setup, Sidecar, outcome};

pub const DRAIN_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/spot-expander";

pub struct Stage {
    pub cluster: ControlPlane,
    pub aws: FakeCloud,
    pub kubelets: Kubelets,
    /// As of the last look.
    pub nodes: Vec<Value>,
    /// The fewest pods of `web` that have been serving at any look since this was last set.
    pub fewest: usize,
}

impl Stage {
    /// With the groups `spot`, `od` and `own`, and these of the roles in deploy/rebalance.
    pub async fn with_roles(roles: &[&str]) -> Self {
        let cluster = ControlPlane::start().await.with_scheduler().with_controllers();
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        cluster
            .patch("/api/v1/namespaces/kube-system", json!({"metadata": {"labels": labels}}))
            .await;
        cluster.apply(&manifests::rbac("deploy/kustomize/deployment"));
        let groups = [
            spot("spot", "m5.xlarge", 'a', 0.07),
            on_demand("od", "m5.xlarge", 0.2),
            on_demand("own", "r5.xlarge", 0.3),
        ];
        let stage = Self {
            cluster,
            aws: FakeCloud::with(groups).await,
            kubelets: Kubelets::default(),
            nodes: Vec::new(),
            fewest: 0,
        };
        stage.grant(roles);
        stage
    }

    pub fn grant(&self, roles: &[&str]) {
        for role in roles {
            self.cluster.apply(&manifests::file(&format!("deploy/rebalance/{role}.yaml")));
        }
    }

    /// In a pod of this name.
    pub async fn setup(&self, pod: &str, config: &str) -> Setup {
        let setup =
            Setup::new(&self.aws).kubeconfig(&self.cluster.kubeconfig_of("spot-expander").await);
        setup.env("HOSTNAME", pod).env("SPOT_EXPANDER_AUTOSCALER_VERSION", "1.36").config(config)
    }

    pub async fn start(&self, config: &str) -> Sidecar {
        self.setup("first", config).await.start().await
    }

    pub async fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        eventually(what, async || {
            self.kubelets.round(&self.cluster, &self.aws).await;
            self.nodes = self.cluster.list("/api/v1/nodes").await;
            self.fewest = self.fewest.min(self.kubelets.serving("web").count());
            holds(self)
        })
        .await;
    }

    /// For some rounds of planning.
    pub async fn stays(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        let began = Instant::now();
        self.until(what, |stage| {
            assert!(holds(stage), "no longer so: {what}");
            began.elapsed() > Duration::from_secs(4)
        })
        .await;
    }

    /// Returns the new nodes.
    pub async fn grow(&mut self, group: &str, by: u32) -> Vec<String> {
        let (before, to) =
            (self.kubelets.nodes_of(group).len(), self.aws.group(group).desired + by);
        self.aws.resize(group, to);
        self.until("the nodes join", |stage| stage.kubelets.nodes_of(group).len() == to as usize)
            .await;
        self.kubelets.nodes_of(group).split_off(before)
    }

    /// New nodes, filled by a new app. Returns the nodes.
    pub async fn fill(&mut self, group: &str, nodes: u32, app: &str, spec: Value) -> Vec<String> {
        let added = self.grow(group, nodes).await;
        self.cluster.deploy(app, nodes * 2, spec).await;
        self.until_serving(group, app, nodes as usize * 2).await;
        self.fewest = self.kubelets.serving("web").count();
        added
    }

    pub async fn until_serving(&mut self, group: &str, app: &str, pods: usize) {
        let what = format!("{pods} pods of {app} serve in {group}");
        self.until(&what, |stage| stage.kubelets.serving_in(group, app) == pods).await;
    }

    pub async fn until_placeholders(&mut self, count: usize) {
        self.until("the placeholders are as many as expected", |stage| {
            stage.kubelets.placeholders().count() == count
        })
        .await;
    }

    pub async fn add_budget(&self, app: &str, least: u32) {
        let spec = json!({"minAvailable": least, "selector": {"matchLabels": {"app": app}}});
        let budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
        self.cluster.create(budgets, json!({"metadata": {"name": app}, "spec": spec})).await;
    }

    pub async fn patch_node(&self, node: &str, change: Value) {
        self.cluster.patch(&format!("/api/v1/nodes/{node}"), change).await;
    }

    pub fn annotated(&self, key: &str) -> Vec<String> {
        self.nodes_where(|node| node["metadata"]["annotations"][key].is_string())
    }

    pub fn tainted(&self) -> Vec<String> {
        self.nodes_where(|node| {
            items(&node["spec"]["taints"]).any(|taint| taint["key"] == DRAIN_TAINT)
        })
    }

    fn nodes_where(&self, holds: impl Fn(&Value) -> bool) -> Vec<String> {
        self.nodes.iter().filter(|node| holds(node)).map(|node| name(node).to_owned()).collect()
    }
}

/// With the server gone, and under its roles.
pub async fn uninstall(sidecar: &mut Sidecar) -> String {
    sidecar.kill();
    let mut command = sidecar.setup.beside();
    command.args(["uninstall", "--kubeconfig", "kubeconfig"]);
    let (succeeded, said) = outcome(command).await;
    assert!(succeeded, "{said}");
    said
}

pub async fn until_status(sidecar: &Sidecar, text: &str) {
    eventually(text, async || sidecar.exec(&["status"]).await.1.contains(text)).await;
}
