//! One file of values, from the shadow through every mode, under the roles that it brings.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fs};

use serde_json::{Value, json};
use spot_expander_testkit::control_plane::{free_port, spawn};
use spot_expander_testkit::manifests::{self, items, output_of};
use spot_expander_testkit::sidecar::{Sidecar, outcome};
use spot_expander_testkit::{assert_says, eventually};

use crate::chart;
use crate::deploy::pod_of;
use crate::eks::{Eks, id};

const DRAINS: &str =
    "rebalance: { return: { mode: grace }, singleReplica: surge, placeholderImage: a }";
const DECAY: &str = "decay: [{ name: spare, over: 1h }]";

/// A repository with the values, a pipeline that applies them, and the pod that results.
struct Pipeline {
    eks: Eks,
    templates: Vec<Value>,
}

impl Pipeline {
    async fn start() -> Self {
        let eks = Eks::start().await;
        fs::copy(manifests::path(chart::VALUES), eks.laptop.path("values.yaml")).unwrap();
        Self { eks, templates: Vec::new() }
    }

    fn file(&self) -> String {
        fs::read_to_string(self.eks.laptop.path("values.yaml")).unwrap()
    }

    /// Puts these lines in place of the mode's.
    fn edit(&self, lines: &[&str]) {
        let file = self.file();
        let (before, rest) = file.split_once("        mode: ").unwrap();
        let lines = lines.iter().flat_map(|line| ["        ", line, "\n"]).collect::<String>();
        let edited = [before, &lines, rest.split_once('\n').unwrap().1].concat();
        fs::write(self.eks.laptop.path("values.yaml"), edited).unwrap();
    }

    /// `generate` has no kubeconfig.
    fn commit(&mut self, flags: &str) -> Vec<Value> {
        for line in
            [&format!("generate --values values.yaml --in-place {flags}"), "check values.yaml"]
        {
            output_of(self.eks.laptop.beside().args(line.split_whitespace()));
        }
        let objects = chart::render(&self.file());
        self.eks.cluster.apply(&objects);
        let deployment = objects.iter().find(|object| object["kind"] == "Deployment").unwrap();
        self.templates.push(deployment["spec"]["template"].clone());
        self.templates.dedup();
        objects
    }

    async fn replicas(&self, objects: &[Value], [leader, standby]: [&str; 2]) -> [Sidecar; 2] {
        let both =
            [self.eks.replica(objects, leader).await, self.eks.replica(objects, standby).await];
        self.eks.elect(leader, &[&both[0], &both[1]]).await;
        both
    }
}

/// Within seconds, and with every permission that the mode and the config need.
async fn assert_mode(replicas: &[Sidecar], says: &str) {
    let began = Instant::now();
    for replica in replicas {
        eventually(says, async || replica.exec(&["status"]).await.1.contains(says)).await;
    }
    assert!(began.elapsed() < Duration::from_secs(10), "{says} took {:?}", began.elapsed());
    let (_, findings) = replicas[0].setup.run(&["doctor"]).await;
    for fault in ["may not", "denied", "PROBLEM", "would be refused", "no single replica"] {
        assert!(!findings.contains(fault), "{findings}");
    }
    for replica in replicas {
        assert_eq!(replica.json("/v1/groups").await["problems"], json!([]));
    }
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn each_stage_is_one_edit_and_only_the_tuning_restarts_the_pod() {
    let mut pipeline = Pipeline::start().await;
    let objects = pipeline.commit("--image ours:1");
    let replicas = pipeline.replicas(&objects, ["a", "b"]).await;
    assert_mode(&replicas, "Mode: observing").await;
    assert_eq!(replicas[0].ask(&pipeline.eks.request().await).await.len(), 3);

    pipeline.edit(&["mode: pick"]);
    pipeline.commit("");
    assert_mode(&replicas, "Mode: picking Hand-over: off").await;
    assert_eq!(replicas[0].pick(&pipeline.eks.request().await).await, [id("spot-m")]);
    assert_eq!(pipeline.templates.len(), 1);

    let objects = pipeline.commit("--mode handover");
    for (name, replica) in ["a", "b"].into_iter().zip(replicas) {
        pipeline.eks.delete(name, replica).await;
    }
    pipeline.eks.write_status();
    let replicas = pipeline.replicas(&objects, ["c", "d"]).await;
    assert_mode(&replicas, "Mode: picking Hand-over: on").await;

    pipeline.edit(&["mode: handover", DRAINS, DECAY]);
    let mut check = pipeline.eks.laptop.beside();
    check.args(["check", "values.yaml"]);
    assert_says(&outcome(check).await.1, &["error: these values lack the roles", "--in-place"]);
    pipeline.commit("");
    let lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/spot-expander";
    eventually("drains are on", async || !pipeline.eks.cluster.get(lease).await.is_null()).await;
    assert_mode(&replicas, "Mode: picking Hand-over: on").await;

    pipeline.edit(&["mode: shadow"]);
    pipeline.commit("");
    assert_mode(&replicas, "Mode: observing").await;
    assert_eq!(replicas[0].ask(&pipeline.eks.request().await).await.len(), 3);
    assert_eq!(pipeline.templates.len(), 2);

    output_of(pipeline.eks.laptop.beside().args([
        "generate",
        "--values",
        "values.yaml",
        "--in-place",
        "--remove",
    ]));
    assert_eq!(pipeline.file(), fs::read_to_string(manifests::path(chart::VALUES)).unwrap());
}

/// `generate` must say what the chart's templates would, which only those can confirm.
#[test]
#[ignore = "needs AUTOSCALER_CHART, and passes without it"]
fn the_sidecar_gets_what_the_real_chart_gives_cluster_autoscaler() {
    let cases = manifests::file("tests/fixtures/clouds.yaml");
    for case in cases.iter().filter(|_| chart::is_real()) {
        let objects = chart::helm(&chart::generated(
            &case.to_string(),
            "--release cluster-autoscaler --project mine",
        ));
        let pod = pod_of(&objects);
        let (theirs, ours) = (&pod["containers"][0], &pod["initContainers"][0]);
        let is_cloud = |it: &&Value| {
            ["AWS_", "ARM_", "HTTPS_"]
                .iter()
                .any(|prefix| it["name"].as_str().unwrap().starts_with(prefix))
        };
        let variables = |container: &Value| -> BTreeSet<_> {
            items(&container["env"])
                .filter(is_cloud)
                .filter(|it| it["name"] != "ARM_VM_TYPE")
                .map(Value::to_string)
                .collect()
        };
        let paths = |container: &Value| -> Vec<_> {
            let mounts = items(&container["volumeMounts"])
                .filter(|it| !it["name"].to_string().contains("spot-expander"));
            mounts.map(|it| [it["name"].clone(), it["mountPath"].clone()]).collect()
        };
        assert_eq!(
            (variables(ours), paths(ours), &ours["envFrom"]),
            (variables(theirs), paths(theirs), &theirs["envFrom"])
        );
        for word in items(&theirs["command"]).filter_map(Value::as_str) {
            let flags = ["--node-group-auto-discovery=", "--kubeconfig=", "--cloud-config="];
            if let Some(value) = flags.iter().find_map(|flag| word.strip_prefix(flag)) {
                assert_says(&ours.to_string(), &[&format!("{value}\"")]);
            }
        }
        for binding in objects.iter().filter(|it| it["subjects"].is_array()) {
            assert_eq!(binding["subjects"][0]["name"], pod["serviceAccountName"]);
        }
    }
}

#[test]
#[ignore = "needs AUTOSCALER_CHART, and passes without it"]
fn the_alerts_survive_the_real_chart_and_the_monitor_selects_only_its_pods() {
    if !chart::is_real() {
        return;
    }
    let values = fs::read_to_string(manifests::path(chart::VALUES)).unwrap();
    let objects = chart::helm(&chart::generated(
        &format!("{values}serviceMonitor: {{ enabled: true }}\n"),
        "",
    ));
    let one = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();
    assert_eq!(one("PrometheusRule")["spec"], manifests::file("deploy/monitoring/alerts.yaml")[0]);
    assert_eq!(one("PodMonitor")["spec"]["selector"], one("Deployment")["spec"]["selector"]);
    for (part, key) in
        [("metadata", "labels"), ("metadata", "namespace"), ("spec", "namespaceSelector")]
    {
        assert_eq!(one("PodMonitor")[part][key], one("ServiceMonitor")[part][key]);
    }
}

/// Run it where only loopback can be reached, as the tests of tests/e2e.
#[tokio::test]
#[ignore = "needs AUTOSCALER_BINARY, and passes without it"]
async fn the_real_cluster_autoscaler_runs_its_rendered_command_and_takes_our_pick() {
    let Some(program) = env::var_os("AUTOSCALER_BINARY").map(PathBuf::from) else { return };
    let mut pipeline = Pipeline::start().await;
    let objects = pipeline.commit("--image ours:1 --mode handover");
    let Pipeline { mut eks, .. } = pipeline;
    let sidecar = eks.replica(&objects, "a").await;
    eks.elect("a", &[&sidecar]).await;

    let folder = sidecar.setup.dir.path();
    fs::write(folder.join("cloud.conf"), eks.aws.cloud_config()).unwrap();
    let words =
        items(&pod_of(&objects)["containers"][0]["command"]).skip(1).filter_map(Value::as_str);
    let rendered = words.collect::<Vec<_>>().join(" ");
    let flags = format!(
        "{} --kubeconfig kubeconfig --cloud-config cloud.conf --aws-use-static-instance-list --leader-elect=false --address 127.0.0.1:{}",
        rendered
            .replace("127.0.0.1:7000", &sidecar.address.to_string())
            .replace("/var/lib/spot-expander/", ""),
        free_port()
    );
    eks.cluster.adopt(spawn(folder, &program, &flags, eks.aws.environment()));

    let container = json!({"name": "app", "image": "app", "resources": {"requests": {"cpu": "3"}}});
    let spec = json!({"containers": [container], "nodeSelector": {"topology.kubernetes.io/zone": "us-east-1a"}});
    let pods = "/api/v1/namespaces/default/pods";
    let unschedulable = json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}});
    for number in 0..40 {
        eks.cluster
            .create(pods, json!({"metadata": {"name": format!("work-{number}")}, "spec": spec}))
            .await;
        eks.cluster.patch(&format!("{pods}/work-{number}/status"), unschedulable.clone()).await;
    }
    // The operator's priorities would have put spot-r first.
    eks.until_logged(&sidecar, &format!("picked {}", id("spot-m"))).await;
    eventually("it raises our pick", async || eks.aws.group(&id("spot-m")).desired > 15).await;
    eks.cluster.assert_running();
}
