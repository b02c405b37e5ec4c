//! An EKS cluster as people have it: managed node groups, and two replicas of cluster-autoscaler.
//! The test plays cluster-autoscaler itself.

use std::process::Command;

use jiff::Timestamp;
use serde_json::{Value, json};
use spot_expander_testkit::cloud::{
    FakeCloud, Group, Instance, Mixed, NO_CAPACITY, on_demand, spot,
};
use spot_expander_testkit::cluster::status_map;
use spot_expander_testkit::control_plane::ControlPlane;
use spot_expander_testkit::kubelets::{Kubelets, name};
use spot_expander_testkit::request::{Request, offer};
use spot_expander_testkit::sidecar::{Setup, Sidecar, outcome};
use spot_expander_testkit::{eventually, streams};

use crate::chart;
use crate::deploy::{in_container, pod_of};

pub const PODS: &str = "/api/v1/namespaces/kube-system/pods";
const WORK: &str = "/api/v1/namespaces/default/pods";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
/// On spot in the first zone, and on demand. Spot costs 0.002 more in each further zone.
const PRICES: [(&str, f64, f64); 4] = [
    ("m5.xlarge", 0.060, 0.192),
    ("m6i.xlarge", 0.070, 0.192),
    ("r5.xlarge", 0.090, 0.252),
    ("g5.xlarge", 0.400, 1.006),
];
const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];

pub fn id(name: &str) -> String {
    format!("eks-{name}-7cc9a5d2-0b3e-41f6-8d57-2e90c4b1a6f3")
}

fn managed(name: &'static str, is_spot: bool, types: &[&'static str], machines: u32) -> Group {
    let group = if is_spot {
        spot(&id(name), types[0], 'a', 0.0)
    } else {
        on_demand(&id(name), types[0], 0.0)
    };
    let market = (
        "k8s.io/cluster-autoscaler/node-template/label/eks.amazonaws.com/capacityType",
        if is_spot { "SPOT" } else { "ON_DEMAND" },
    );
    let managed = group.with(|group| {
        group.tags.extend([
            ("k8s.io/cluster-autoscaler/prod", "owned"),
            ("eks:nodegroup-name", name),
            market,
        ]);
        group.zones = ZONES.map(String::from).into();
        group.mixed = Some(Mixed {
            percent: Some(if is_spot { 0 } else { 100 }),
            types: types.iter().map(|name| (*name, None)).collect(),
            ..Mixed::default()
        });
        group.versions[0].spot = false;
    });
    managed.running(machines)
}

pub struct Eks {
    pub cluster: ControlPlane,
    pub aws: FakeCloud,
    pub kubelets: Kubelets,
    forwarded: streams::Pods,
    /// With no region: that is to come from cluster-autoscaler.
    pub laptop: Setup,
    serial: u32,
}

impl Eks {
    pub async fn start() -> Self {
        let aws = FakeCloud::with([
            managed("spot-m", true, &["m5.xlarge", "m6i.xlarge"], 15),
            managed("spot-r", true, &["r5.xlarge"], 9)
                .logged("Failed", NO_CAPACITY, 7200)
                .with(|group| group.activities.sort_by_key(|entry| entry.start)),
            managed("base", false, &["m5.xlarge"], 6),
            managed("gpu-spot", true, &["g5.xlarge"], 1),
            managed("gpu", false, &["g5.xlarge"], 0),
        ])
        .await;
        for (kind, on_spot, on_demand) in PRICES {
            let mut account = aws.account();
            account.on_demand_prices.insert((kind.into(), "Linux"), on_demand);
            for (zone, step) in ZONES.into_iter().zip(0..) {
                account.spot_prices.insert(
                    (kind.into(), zone.into(), "Linux/UNIX"),
                    on_spot + 0.002 * f64::from(step),
                );
            }
        }
        let cluster = ControlPlane::start().await;
        cluster.apply(&chart::render(""));
        cluster.add_node("system", "aws:///us-east-1a/i-system", 1).await;
        let lease = json!({"metadata": {"name": "cluster-autoscaler"}, "spec": {}});
        cluster.create(LEASES, lease).await;
        let laptop =
            Setup::new(&aws).without_env("AWS_REGION").file("kubeconfig", &cluster.kubeconfig);
        let forwarded = streams::serve(&cluster, "system").await;
        let mut eks =
            Self { cluster, aws, kubelets: Kubelets::default(), forwarded, laptop, serial: 0 };
        eks.kubelets.round(&eks.cluster, &eks.aws).await;
        eks
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.laptop.beside();
        command.args(arguments.split(' ')).args(["--kubeconfig", "kubeconfig"]);
        command
    }

    /// On the laptop. It must succeed.
    pub async fn run(&self, arguments: &str) -> String {
        let (succeeded, output) = outcome(self.command(arguments)).await;
        assert!(succeeded, "{arguments}: {output}");
        output
    }

    pub async fn stdout(&self, arguments: &str) -> String {
        let output = tokio::process::Command::from(self.command(arguments)).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// A new pod of the Deployment among `objects`, with its sidecar running under the chart's roles.
    pub async fn replica(&self, objects: &[Value], name: &str) -> Sidecar {
        let mut spec = pod_of(objects).clone();
        spec["nodeName"] = "system".into();
        self.cluster.create(PODS, json!({"metadata": {"name": name}, "spec": spec})).await;
        self.cluster
            .patch(&format!("{PODS}/{name}/status"), json!({"status": {"phase": "Running"}}))
            .await;
        let setup =
            Setup::new(&self.aws).kubeconfig(&self.cluster.kubeconfig_of(chart::NAME).await);
        let (setup, _) =
            in_container(objects, "spot-expander", setup.args(&["--autoscaler-pod", name]));
        let sidecar = setup.file("config.yaml", "polling: {groups: 1s}").start().await;
        self.forwarded.lock().insert(name.into(), sidecar.container());
        sidecar.priced(&id("base")).await;
        sidecar
    }

    pub async fn delete(&self, name: &str, mut replica: Sidecar) {
        replica.terminate().await;
        self.cluster.delete(&format!("{PODS}/{name}")).await;
    }

    pub async fn elect(&self, name: &str, among: &[&Sidecar]) {
        self.cluster
            .patch(
                &format!("{LEASES}/cluster-autoscaler"),
                json!({"spec": {"holderIdentity": name}}),
            )
            .await;
        for replica in among {
            let knows = |mode: &Value| mode["leads"] == true || mode["leader"] == name;
            eventually("each knows the leader", async || {
                knows(&replica.json("/v1/groups").await["mode"])
            })
            .await;
        }
    }

    /// Four new pods, which two nodes of any group without GPUs would place.
    pub async fn request(&mut self) -> Request {
        self.serial += 4;
        self.cluster.add_pods(self.serial - 4..self.serial).await;
        let mut pods = self.pending().await;
        let number = |pod: &Value| name(pod)[5..].parse::<u32>().unwrap();
        pods.retain(|pod| number(pod) >= self.serial - 4);
        let found = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "lastTransitionTime": Timestamp::now()});
        for pod in &pods {
            let path = format!("{WORK}/{}/status", name(pod));
            self.cluster.patch(&path, json!({"status": {"conditions": [found]}})).await;
        }
        let ids = ["spot-m", "spot-r", "base"].map(id);
        let labelled = |request: Request, (group, label): (&String, _)| {
            request.labelled(group, "group", label)
        };
        ids.iter().zip(["m", "r", "base"]).fold(offer(&ids).identities(&pods), labelled)
    }

    async fn pending(&self) -> Vec<Value> {
        self.cluster.list(&format!("{WORK}?fieldSelector=spec.nodeName=")).await
    }

    /// Ends the pending pods' waits, as the scheduler would.
    pub async fn bind(&self) {
        for pod in self.pending().await {
            let binding = json!({"metadata": {"name": name(&pod)}, "target": {"name": "system"}});
            self.cluster.create(&format!("{WORK}/{}/binding", name(&pod)), binding).await;
        }
    }

    pub fn raise(&self, name: &str) {
        let desired = self.aws.group(&id(name)).desired;
        self.aws.resize(&id(name), desired + 2);
    }

    /// As at the end of a loop in which cluster-autoscaler has refreshed its cache.
    pub fn write_status(&self) {
        self.cluster.apply(&[status_map(&self.aws.sizes())]);
    }

    pub async fn until_logged(&mut self, replica: &Sidecar, text: &str) {
        eventually(text, async || {
            self.kubelets.round(&self.cluster, &self.aws).await;
            replica.setup.log().contains(text)
        })
        .await;
    }

    /// The cost and the on-demand cost of the cloud's machines, none of which has been removed.
    pub fn bill(&self, from: Timestamp, to: Timestamp) -> [f64; 2] {
        let line = |is_spot: bool, machine: &Instance| {
            let hours =
                to.duration_since(from.max(machine.launched)).as_secs_f64().max(0.0) / 3600.0;
            let (_, on_spot, on_demand) =
                PRICES.into_iter().find(|(kind, ..)| *kind == machine.instance_type).unwrap();
            let zone = ZONES.iter().position(|zone| *zone == machine.zone).unwrap();
            [
                hours * if is_spot { on_spot + 0.002 * zone as f64 } else { on_demand },
                hours * on_demand,
            ]
        };
        let account = self.aws.account();
        let lines = account.groups.iter().flat_map(|group| {
            group.instances.iter().map(move |entry| line(group.name.contains("spot"), entry))
        });
        lines.fold([0.0; 2], |sum, line| [sum[0] + line[0], sum[1] + line[1]])
    }
}
