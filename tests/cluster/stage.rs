//! A cluster with a real scheduler and real controllers, in which the test plays the autoscaler.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use spot_expander_testkit::cloud::{FakeCloud, Group, on_demand, spot};
use spot_expander_testkit::control_plane::ControlPlane;
use spot_expander_testkit::eventually;
use spot_expander_testkit::kubelets::{Kubelets, name};
use spot_expander_testkit::manifests::{
    items, {self},
};
use spot_expander_testkit::sidecar::{Setup, Sidecar, outcome};

use spot_expander_testkit::workload::{Workload, deployment};

pub const DRAIN_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/spot-expander";

pub const ROLES: [&str; 3] = ["plan", "mark", "drain"];
pub const RETURN_OD: &str = "rebalance:
  labelNodes: true
  placeholderImage: pause
  maxDrains: 100%
  return: { mode: always, groups: od.* }
";

pub struct Stage {
    pub cluster: ControlPlane,
    pub cloud: FakeCloud,
    pub kubelets: Kubelets,
    /// As of the last look.
    pub nodes: Vec<Value>,
}

impl Stage {
    /// With the groups `spot`, `od` and `own`, and these of the roles in deploy/rebalance.
    pub async fn with_roles(roles: &[&str]) -> Self {
        let groups = [
            spot("spot", "m5.xlarge", 'a', 0.07),
            on_demand("od", "m5.xlarge", 0.2),
            on_demand("own", "r5.xlarge", 0.3),
        ];
        Self::on(FakeCloud::with(groups).await, roles).await
    }

    pub async fn on(cloud: FakeCloud, roles: &[&str]) -> Self {
        let cluster = ControlPlane::start().await.with_scheduler().with_controllers();
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        cluster
            .patch("/api/v1/namespaces/kube-system", json!({"metadata": {"labels": labels}}))
            .await;
        cluster.apply(&manifests::rbac("deploy/kustomize/deployment"));
        let stage = Self { cluster, cloud, kubelets: Kubelets::default(), nodes: Vec::new() };
        stage.grant(roles);
        stage
    }

    /// With the roles for drains, and these workloads serving on so many nodes of each group. Pods take
    /// seconds to start from then on. Beside the usual groups there are `spot-b`, `od-b`, `spot-c` and `od-c`.
    pub async fn running(groups: &[(&str, u32)], workloads: &[Workload]) -> Self {
        let mut stage = Self::with_roles(&ROLES).await;
        for zone in ['b', 'c'] {
            let in_zone = |group: &mut Group| group.zones = vec![format!("us-east-1{zone}")];
            stage.cloud.account().add(spot(&format!("spot-{zone}"), "m5.xlarge", zone, 0.07));
            stage
                .cloud
                .account()
                .add(on_demand(&format!("od-{zone}"), "m5.xlarge", 0.2).with(in_zone));
        }
        for (group, nodes) in groups {
            stage.grow(group, *nodes).await;
        }
        stage.run(workloads).await;
        stage
    }

    pub async fn run(&mut self, workloads: &[Workload]) {
        self.kubelets.start = Duration::ZERO;
        for workload @ Workload { name, replicas, .. } in workloads {
            self.cluster.run_workload(workload).await;
            self.until(name, |stage| stage.kubelets.serving(name).count() == *replicas).await;
            self.kubelets.watch(name);
        }
        self.kubelets.start = Duration::from_millis(1500);
    }

    pub fn fewest(&self, app: &str) -> usize {
        self.kubelets.fewest[app]
    }

    /// How many of the app's pods have stopped.
    pub fn moved(&self, app: &str) -> usize {
        self.kubelets.stays(app, true).len()
    }

    /// The nodes whose drain is in this phase.
    pub fn in_phase(&self, phase: &str) -> Vec<String> {
        self.nodes_where(|node| {
            node["metadata"]["annotations"]["spot-expander.io/drain"]
                .as_str()
                .is_some_and(|drain| drain.contains(phase))
        })
    }

    /// As cluster-autoscaler does with an empty node, and the cloud with any.
    pub fn terminate(&self, group: &str, node: &str) {
        let mut group = self.cloud.group(group);
        group.instances.retain(|machine| machine.id != node);
        group.desired -= 1;
    }

    pub fn grant(&self, roles: &[&str]) {
        for role in roles {
            self.cluster.apply(&manifests::file(&format!("deploy/rebalance/{role}.yaml")));
        }
    }

    /// In a pod of this name.
    pub async fn setup(&self, pod: &str, config: &str) -> Setup {
        let setup =
            Setup::new(&self.cloud).kubeconfig(&self.cluster.kubeconfig_of("spot-expander").await);
        setup.env("HOSTNAME", pod).env("SPOT_EXPANDER_AUTOSCALER_VERSION", "1.36").config(config)
    }

    pub async fn start(&self, config: &str) -> Sidecar {
        self.setup("first", config).await.start().await
    }

    pub async fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        eventually(what, async || {
            self.kubelets.round(&self.cluster, &self.cloud).await;
            self.nodes = self.cluster.list("/api/v1/nodes").await;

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
            (self.kubelets.nodes_of(group).len(), self.cloud.group(group).desired + by);
        self.cloud.resize(group, to);
        self.until("the nodes join", |stage| stage.kubelets.nodes_of(group).len() == to as usize)
            .await;
        self.kubelets.nodes_of(group).split_off(before)
    }

    /// New nodes, filled by a new app. Returns the nodes.
    pub async fn fill(&mut self, group: &str, nodes: u32, app: &str, spec: Value) -> Vec<String> {
        let added = self.grow(group, nodes).await;
        self.cluster.deploy(app, nodes * 2, spec).await;
        self.until_serving(group, app, nodes as usize * 2).await;
        self.kubelets.watch(app);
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

    /// Buys the node that the app's two placeholders ask for, and waits until its pods are there.
    pub async fn return_to(&mut self, group: &str, app: &str) {
        self.until_placeholders(2).await;
        self.stays("no pod is evicted", |stage| stage.moved(app) == 0).await;
        self.grow(group, 1).await;
        self.until_serving(group, app, 2).await;
        self.until_placeholders(0).await;
        self.cluster.until_event("Drained:").await;
    }

    /// Admission refuses every further pod there.
    pub async fn refuse_pods(&self, namespace: &str) {
        let (path, none) =
            (format!("/api/v1/namespaces/{namespace}/resourcequotas"), json!({"pods": "0"}));
        self.cluster
            .create(&path, json!({"metadata": {"name": "full"}, "spec": {"hard": none}}))
            .await;
        let status = json!({"status": {"hard": none, "used": none}});
        self.cluster.patch(&format!("{path}/full/status"), status).await;
    }

    /// One pod of this priority.
    pub async fn filler(&self, app: &'static str, priority: i32, cpu: &str) -> Workload {
        let class = json!({"metadata": {"name": app}, "value": priority});
        self.cluster.create("/apis/scheduling.k8s.io/v1/priorityclasses", class).await;
        deployment(app, 1, cpu).with("priorityClassName", json!(app))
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
