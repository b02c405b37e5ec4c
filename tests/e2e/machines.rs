//! Failover on Cluster API. The providers' controllers are played, and so is the core one unless
//! `--cluster-api` names it.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use spot_expander_testkit::cloud::{FakeCloud, Group, Kind, Launches, on_demand, spot};
use spot_expander_testkit::control_plane::{ControlPlane, free_port, spawn};
use spot_expander_testkit::kubelets::name;
use spot_expander_testkit::machines::{CLUSTER, Controllers, Platform};
use spot_expander_testkit::sidecar::{Setup, Sidecar};
use tokio::time::sleep;

use crate::Options;
use crate::rig::{BOOT, LAUNCH, asking, timeline};
use crate::run::LONGEST;
use crate::stories::Ending;

const STOCKOUT: &str = "operation error EC2: RunInstances, exceeded maximum number of attempts, 3, \
    https response error StatusCode: 500, api error InsufficientInstanceCapacity: There is no Spot \
    capacity available that matches your request.";
/// After the last raise, in which a Machine could still be removed.
const AFTERMATH: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    Priority,
    Withdrawing,
    /// The same, with the autoscaler's client at its default of five calls a second.
    Throttled,
    /// Withdrawing under the priority expander.
    Published,
    /// The dry group has a busy node and launches one more. Pods that only it can take keep coming,
    /// and the autoscaler scans every second, so that it resizes the group while our marks are on.
    Resized,
}

#[derive(Clone, Copy, Debug)]
pub struct Case(Strategy, usize);

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("cluster-api/{:?}/dry-{}", self.0, self.1).to_lowercase())
    }
}

impl Case {
    pub const ALL: [Self; 9] = [
        Self(Strategy::Priority, 6),
        Self(Strategy::Priority, 1),
        Self(Strategy::Throttled, 6),
        Self(Strategy::Throttled, 1),
        Self(Strategy::Withdrawing, 6),
        Self(Strategy::Withdrawing, 1),
        Self(Strategy::Published, 6),
        Self(Strategy::Published, 1),
        Self(Strategy::Resized, 1),
    ];

    /// Cheapest first. On-demand has a full node.
    fn groups(self) -> Vec<Group> {
        let running = u32::from(self.0 == Strategy::Resized);
        let dry = (0..self.1).map(|n| {
            let (family, zone) = (["m5", "m6i"][n / 3], ['a', 'b', 'c'][n % 3]);
            let price = 0.06 + n as f64 * 0.004;
            spot(&format!("spot-{family}-{zone}"), &format!("{family}.xlarge"), zone, price).with(
                |group| {
                    group.desired = running;
                    group.launches =
                        Launches::Fail { room: 2 * running, status: "Failed", message: STOCKOUT };
                },
            )
        });
        dry.chain([on_demand("on-demand", "m5.xlarge", 0.192).with(|group| group.desired = 1)])
            .collect()
    }

    /// In seconds, from the first raise to that of on-demand.
    fn limit(self) -> f64 {
        match self {
            Self(Strategy::Withdrawing, 1) => 30.0,
            Self(Strategy::Withdrawing, _) => 120.0,
            Self(Strategy::Priority, _) => f64::INFINITY,
            _ => 600.0,
        }
    }
}

struct Run {
    cluster: ControlPlane,
    controllers: Controllers,
    sizes: BTreeMap<String, u64>,
    events: Vec<(Timestamp, String)>,
    first_raise: Option<Timestamp>,
    raises_under_marks: u32,
}

/// Also returns its timeline.
pub async fn run(options: &Options, case: Case) -> (Ending, String) {
    let prices = FakeCloud::with(case.groups()).await;
    let mut run = Run::start(options, case).await;
    let running = 2 * case.groups().iter().map(|group| group.desired).sum::<u32>();
    run.cluster.add_pods(0..running).await;
    while run.cluster.has_pending_pods().await {
        run.pass().await;
    }
    (run.controllers.launch, run.controllers.boot) = (LAUNCH, BOOT);
    let sidecar = run.start_autoscaler(options, case, &prices).await;
    run.cluster.add_pods(running..running + 8).await;

    let (began, mut rescued_at, mut pinned) = (Timestamp::now(), None, 0_u32);
    while Timestamp::now() < rescued_at.map_or(began + LONGEST, |at| at + AFTERMATH) {
        run.pass().await;
        rescued_at = rescued_at.or((run.sizes["on-demand"] > 1).then(Timestamp::now));
        let due = |first| first + Duration::from_secs(pinned.into()) <= Timestamp::now();
        if case.0 == Strategy::Resized && pinned < 20 && run.first_raise.is_some_and(due) {
            pinned += 1;
            run.add_pinned_pod(pinned).await;
        }
    }
    let zero = run.first_raise.unwrap_or(began);
    let took = rescued_at.map_or(f64::INFINITY, |at| at.duration_since(zero).as_secs_f64());
    let removed = run.controllers.removed();
    let text =
        if took.is_finite() { format!("{took:.0} s") } else { format!(">{} s", LONGEST.as_secs()) };
    let ending = if !removed.is_empty() {
        Err(format!("FAILED: {} had launched, and was removed", removed.join(" and ")))
    } else if case.0 == Strategy::Resized {
        let text = format!("{text}, and {} raises met our marks", run.raises_under_marks);
        if run.raises_under_marks > 0 { Ok(text) } else { Err(format!("FAILED: {text}")) }
    } else if took > case.limit() {
        Err(format!("FAILED: {text}"))
    } else {
        Ok(text)
    };
    let logs = sidecar.map(|sidecar| sidecar.setup.logs()).unwrap_or_default();
    (ending, timeline(&prices, &logs, run.events, zero))
}

impl Run {
    async fn start(options: &Options, case: Case) -> Self {
        let mut cluster = ControlPlane::start().await.with_scheduler();
        let mut controllers = Controllers::new(Platform::ClusterApi, Kind::Aws, case.groups());
        controllers.has_core = options.cluster_api.is_some();
        controllers.install(&cluster).await;
        if let Some(program) = &options.cluster_api {
            let labels = json!({"cluster.x-k8s.io/cluster-name": CLUSTER});
            let metadata = json!({"name": format!("{CLUSTER}-kubeconfig"), "labels": labels});
            let secret = json!({"metadata": metadata, "stringData": {"value": cluster.kubeconfig}});
            cluster.create("/api/v1/namespaces/default/secrets", secret).await;
            let spec = json!({"controlPlaneEndpoint": {"host": "127.0.0.1", "port": 1}});
            let object = json!({"metadata": {"name": CLUSTER}, "spec": spec});
            Platform::ClusterApi.add(&cluster, "Cluster", object).await;
            let flags = format!(
                "--kubeconfig kubeconfig --webhook-cert-dir . --webhook-port {} --health-addr 127.0.0.1:{}
                 --diagnostics-address 0 --skip-crd-migration-phases StorageVersionMigration,CleanupManagedFields",
                free_port(),
                free_port()
            );
            cluster.adopt(spawn(
                cluster.dir.path(),
                &program.canonicalize().unwrap(),
                &flags,
                Vec::new(),
            ));
        }
        let sizes = case.groups().into_iter().map(|group| (group.name, group.desired.into()));
        Self {
            cluster,
            controllers,
            sizes: sizes.collect(),
            events: Vec::new(),
            first_raise: None,
            raises_under_marks: 0,
        }
    }

    /// With its sidecar, and returns once both have read the groups.
    async fn start_autoscaler(
        &mut self,
        options: &Options,
        case: Case,
        prices: &FakeCloud,
    ) -> Option<Sidecar> {
        let setup = Setup::new(prices).kubeconfig(&self.cluster.kubeconfig).cloud("cluster-api");
        let setup =
            setup.args(&["--machine-namespace", "default", "--prices-from", "aws", "--handover"]);
        let sidecar = match case.0 {
            Strategy::Priority => None,
            Strategy::Published => Some(setup.args(&["--publish"]).start().await),
            _ => Some(setup.start().await),
        };
        if let Some(sidecar) = &sidecar {
            sidecar.priced(&self.controllers.id("on-demand")).await;
        } else {
            let groups = case.groups();
            let tiers = groups
                .iter()
                .rev()
                .zip(1..)
                .map(|(group, priority)| format!("{priority}: ['/{}$']", group.name));
            let data = json!({"priorities": tiers.collect::<Vec<_>>().join("\n")});
            let map =
                json!({"metadata": {"name": "cluster-autoscaler-priority-expander"}, "data": data});
            self.cluster.create("/api/v1/namespaces/kube-system/configmaps", map).await;
        }
        let expander = match (case.0, &sidecar) {
            (Strategy::Withdrawing | Strategy::Throttled, Some(sidecar)) => asking(sidecar),
            (Strategy::Resized, Some(sidecar)) => asking(sidecar) + " --scan-interval 1s",
            _ => "--expander priority".into(),
        };
        let rate = if case.0 == Strategy::Throttled {
            ""
        } else {
            "--kube-client-qps 100 --kube-client-burst 200"
        };
        let flags = format!(
            "--kubeconfig kubeconfig --cloud-provider clusterapi --leader-elect=false --address 127.0.0.1:{} {expander} {rate}",
            free_port()
        );
        let program = options.autoscaler.canonicalize().unwrap();
        self.cluster.adopt(spawn(self.cluster.dir.path(), &program, &flags, prices.environment()));
        let status = "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status";
        while !self.cluster.text(status).await.contains("Healthy") {
            self.pass().await;
        }
        sleep(Duration::from_secs(5)).await;
        sidecar
    }

    async fn pass(&mut self) {
        let machines = self.cluster.text(&Platform::ClusterApi.path("Machine")).await;
        let had_marks = machines.contains("spot-expander.io/withdrawing");
        sleep(Duration::from_millis(500)).await;
        self.cluster.assert_running();
        self.controllers.round(&self.cluster).await;
        for deployment in Platform::ClusterApi.list(&self.cluster, "MachineDeployment").await {
            let (group, to) = (name(&deployment), deployment["spec"]["replicas"].as_u64().unwrap());
            if let Some(from) = self.sizes.insert(group.into(), to).filter(|from| *from != to) {
                self.first_raise.get_or_insert(Timestamp::now());
                self.raises_under_marks +=
                    u32::from(to > from && had_marks && group.starts_with("spot"));
                self.events.push((Timestamp::now(), format!("{group} goes from {from} to {to}")));
            }
        }
    }

    async fn add_pinned_pod(&mut self, number: u32) {
        let container =
            json!({"name": "app", "image": "app", "resources": {"requests": {"cpu": "3"}}});
        let spec = json!({"nodeSelector": {"group": "spot-m5-a"}, "containers": [container]});
        let pod = json!({"metadata": {"name": format!("pinned-{number}")}, "spec": spec});
        self.cluster.create("/api/v1/namespaces/default/pods", pod).await;
    }
}
