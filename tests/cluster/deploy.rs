//! What deploy/ ships. With `AUTOSCALER_CHART` naming the official chart's folder, the values files
//! are rendered by Helm; without it, their parts are put on a plain Deployment.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};
use spot_expander_testkit::cloud::{FakeCloud, Kind, Launches, on_demand, spot};
use spot_expander_testkit::cluster::status_map;
use spot_expander_testkit::control_plane::ControlPlane;
use spot_expander_testkit::manifests::{
    items, kustomize, output_of, {self},
};
use spot_expander_testkit::request::offer;
use spot_expander_testkit::sidecar::Setup;
use spot_expander_testkit::{assert_says, eventually};

const PODS: &str = "/api/v1/namespaces/kube-system/pods";

fn with_values(cloud: &str) -> Vec<Value> {
    let file = format!("deploy/helm/{cloud}.yaml");
    if let Some(chart) = env::var_os("AUTOSCALER_CHART") {
        let own = "fullnameOverride=cluster-autoscaler,autoDiscovery.clusterName=my-cluster,\
            autoscalingGroupsnamePrefix[0].name=my-cluster,autoscalingGroupsnamePrefix[0].minSize=0,\
            autoscalingGroupsnamePrefix[0].maxSize=9,azureSubscriptionID=sub,azureResourceGroup=rg";
        let mut helm = Command::new("helm");
        helm.args(["template", "test"]).arg(chart).args(["-n", "kube-system", "--set", own, "-f"]);
        return manifests::objects(&output_of(helm.arg(manifests::path(&file))));
    }
    let values = manifests::file(&file).remove(0);
    let mut objects = manifests::file("tests/fixtures/kustomize/autoscaler/deployment.yaml");
    let pod = &mut objects[0]["spec"]["template"]["spec"];
    let flags = values["extraArgs"].as_object().unwrap().iter();
    pod["containers"][0]["args"] =
        flags.map(|(name, value)| format!("--{name}={value}").replace('"', "")).collect();
    pod["containers"][0]["volumeMounts"] = values["extraVolumeMounts"].clone();
    pod["initContainers"] = values["initContainers"].clone();
    pod["volumes"] = values["extraVolumes"].clone();
    objects.extend(manifests::objects(
        &values["extraObjects"][0].to_string().replace("{{ .Release.Namespace }}", "kube-system"),
    ));
    objects
}

pub fn pod_of(objects: &[Value]) -> &Value {
    &objects.iter().find(|object| object["kind"] == "Deployment").unwrap()["spec"]["template"]["spec"]
}

/// What the kubelet would give the container, with the test's folder for each of its volumes.
pub fn in_container(objects: &[Value], name: &str, mut setup: Setup) -> (Setup, Vec<String>) {
    let pod = pod_of(objects);
    let container = items(&pod["initContainers"])
        .chain(items(&pod["containers"]))
        .find(|object| object["name"] == name)
        .unwrap();
    let data = |name: &Value| {
        &objects
            .iter()
            .find(|object| object["kind"] == "ConfigMap" && object["metadata"]["name"] == *name)
            .unwrap()["data"]
    };
    let mut variables = BTreeMap::new();
    for source in items(&container["envFrom"]) {
        variables.extend(data(&source["configMapRef"]["name"]).as_object().unwrap().clone());
    }
    variables.extend(
        items(&container["env"])
            .map(|object| (object["name"].as_str().unwrap().to_owned(), object["value"].clone())),
    );
    // The rest say where the cloud is, which the fake's own do here.
    for (name, value) in variables.iter().filter(|(name, _)| name.starts_with("SPOT_EXPANDER_")) {
        let mut mounts =
            items(&container["volumeMounts"]).map(|object| object["mountPath"].as_str().unwrap());
        let value = value.as_str().unwrap();
        let inside = mounts.find_map(|mount| std::path::Path::new(value).strip_prefix(mount).ok());
        assert_eq!(inside.is_some(), value.starts_with('/'), "{value} is on no volume");
        setup = setup
            .env(name, &inside.map_or(value.to_owned(), |rest| format!("./{}", rest.display())));
    }
    let config = data(&json!("spot-expander"))["config.yaml"].as_str().unwrap();
    (setup.file("config.yaml", config), serde_json::from_value(container["args"].clone()).unwrap())
}

async fn restricted_cluster() -> ControlPlane {
    let cluster = ControlPlane::start().await;
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    cluster.patch("/api/v1/namespaces/kube-system", json!({"metadata": {"labels": labels}})).await;
    let lax =
        json!({"metadata": {"name": "lax"}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    assert_says(
        &cluster.send("POST", PODS, &lax).await.unwrap_err().to_string(),
        &["violates PodSecurity"],
    );
    cluster
}

async fn admit(cluster: &ControlPlane, objects: &[Value]) {
    let volumes = items(&pod_of(objects)["volumes"]).filter_map(|volume| volume.get("emptyDir"));
    assert_eq!(volumes.collect::<Vec<_>>(), [&json!({"medium": "Memory"})]);
    cluster.apply(objects);
    cluster.send("DELETE", PODS, &Value::Null).await.unwrap();
    cluster
        .create(PODS, json!({"metadata": {"name": "autoscaler"}, "spec": pod_of(objects)}))
        .await;
    cluster
        .send("DELETE", "/apis/apps/v1/namespaces/kube-system/deployments", &Value::Null)
        .await
        .unwrap();
    cluster
        .send("DELETE", "/api/v1/namespaces/kube-system/configmaps", &Value::Null)
        .await
        .unwrap();
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn each_sidecar_is_admitted_as_restricted_starts_and_is_wired_as_doctor_wants() {
    let cluster = restricted_cluster().await;
    for (kind, objects) in [
        (Kind::Aws, with_values("aws")),
        (Kind::Azure, with_values("azure")),
        (Kind::Gcp, with_values("gcp")),
        (Kind::Aws, kustomize("tests/fixtures/kustomize/sidecar")),
    ] {
        admit(&cluster, &objects).await;
        let setup = Setup::new(&FakeCloud::of(kind, []).await).kubeconfig(&cluster.kubeconfig);
        let (setup, arguments) = in_container(
            &objects,
            "spot-expander",
            setup.args(&["--autoscaler-pod", "autoscaler"]),
        );
        assert_eq!(arguments, ["serve"]);
        let (_, report) = setup.run(&["doctor"]).await;
        assert_says(
            &report,
            &[
                "ok autoscaler --expander",
                "ok autoscaler --grpc-expander-url",
                "ok autoscaler --grpc-expander-cert",
            ],
        );
        assert!(!report.contains("PROBLEM autoscaler") && !report.contains("PROBLEM config"));

        let sidecar = setup.start().await;
        assert_eq!(sidecar.get("/readyz").await, "ok\n");
        assert_eq!(sidecar.json("/v1/groups").await["problems"], json!([]));
    }
}

#[test]
#[ignore = "needs kubectl on PATH"]
fn the_kustomizations_in_the_docs_render_as_typed_with_their_image_and_variables() {
    for page in ["docs/spot-first.md", "docs/publishing.md"] {
        let own = tempfile::tempdir().unwrap();
        fs::write(own.path().join("kustomization.yaml"), manifests::example(page)).unwrap();
        let autoscaler = manifests::path("tests/fixtures/kustomize/autoscaler/deployment.yaml");
        fs::copy(autoscaler, own.path().join("cluster-autoscaler.yaml")).unwrap();
        symlink(manifests::path(""), own.path().join("spot-expander")).unwrap();

        let objects = kustomize(own.path().to_str().unwrap());
        let pod = pod_of(&objects);
        let ours = items(&pod["initContainers"]).chain(items(&pod["containers"])).next().unwrap();
        let name = &ours["envFrom"][0]["configMapRef"]["name"];
        let data =
            &objects.iter().find(|object| object["metadata"]["name"] == *name).unwrap()["data"];
        assert_says(ours["image"].as_str().unwrap(), &["YOUR_REGISTRY/spot-expander:"]);
        assert_eq!([&data["AWS_REGION"], &data["SPOT_EXPANDER_FAIL_OPEN"]], ["us-east-1", "true"]);
    }
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn the_standalone_deployment_is_admitted_and_its_role_suffices_for_a_whole_outage() {
    let cluster = restricted_cluster().await;
    cluster.define("cert-manager.io", "v1", "Issuer", "issuers").await;
    cluster.define("cert-manager.io", "v1", "Certificate", "certificates").await;
    admit(&cluster, &kustomize("deploy/kustomize/publisher")).await;
    cluster.send("DELETE", "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system/roles/spot-expander-publisher", &Value::Null).await.unwrap();
    let objects = kustomize("deploy/kustomize/standalone");
    admit(&cluster, &objects).await;

    let aws = FakeCloud::with([
        spot("spot", "m5.large", 'a', 0.03).dry(),
        on_demand("od", "m5.large", 0.1),
    ])
    .await;
    let pair = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let setup = Setup::new(&aws).kubeconfig(&cluster.kubeconfig_of("spot-expander").await);
    let setup = setup
        .file("tls.key", &pair.signing_key.serialize_pem())
        .file("tls.crt", &pair.cert.pem())
        .file("ca.crt", &pair.cert.pem());
    let (setup, _) = in_container(&objects, "spot-expander", setup);
    let setup = setup.env("SPOT_EXPANDER_OBSERVE", "false").args(&[
        "--handover",
        "--autoscaler-version=1.36",
        "--autoscaler-pod",
        "autoscaler",
    ]);
    let (_, report) = setup.run(&["doctor"]).await;
    assert_says(&report, &["ok cluster create events", "--allow-remote-handover"]);
    assert!(!report.contains("may not"));

    let sidecar = setup.start().await;
    sidecar.priced("od").await;
    cluster.apply(&[status_map(&aws.sizes())]);
    eventually("it may launch", async || sidecar.may_launch().await).await;
    assert_eq!(sidecar.pick(&offer(&["spot", "od"])).await, ["od"]);
    aws.resize("od", 2);
    cluster.until_event("BackedOff: spot failed to launch").await;
    cluster.until_event("HandedOver: handed over to od").await;
    join(&cluster, &aws, "od").await;
    cluster.until_event("FellBack: fell back to 2 on-demand nodes of od").await;
    aws.group("spot").launches = Launches::Succeed;
    sidecar.until_logged("has ended").await;
    cluster.apply(&[status_map(&aws.sizes())]);
    assert_eq!(sidecar.pick(&offer(&["spot", "od"]).pods(4..8)).await, ["spot"]);
    aws.resize("spot", 2);
    join(&cluster, &aws, "spot").await;
    cluster.until_event("Recovered: spot launches again").await;
    assert_eq!(sidecar.json("/v1/groups").await["problems"], json!([]));
}

async fn join(cluster: &ControlPlane, aws: &FakeCloud, group: &str) {
    eventually("the machines launch", async || aws.group(group).instances.len() == 2).await;
    let instances = aws.group(group).instances.clone();
    for instance in instances {
        cluster.add_node(&instance.id, &instance.provider_id(), 4).await;
    }
}

#[test]
#[ignore = "needs promtool on PATH"]
fn the_alerts_fire_when_they_should_and_every_panels_query_parses() {
    let promtool = |arguments: &[&str], file: &std::path::Path| {
        output_of(Command::new("promtool").args(arguments).arg(file))
    };
    promtool(&["check", "rules"], &manifests::path("deploy/monitoring/alerts.yaml"));
    promtool(&["test", "rules"], &manifests::path("tests/fixtures/alerts-test.yaml"));

    let dashboard = manifests::file("deploy/monitoring/dashboard.json").remove(0);
    let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let rules: Vec<_> = (targets.zip(0..))
        .map(|(target, n)| json!({"record": format!("panel{n}"), "expr": target["expr"].as_str().unwrap().replace("$__rate_interval", "5m").replace("$__range_s", "3600").replace("$__range", "1h")}))
        .collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({"groups": [{"name": "panels", "rules": rules}]}).to_string()).unwrap();
    assert_says(
        &promtool(&["check", "rules"], file.path()),
        &[&format!("{} rules found", rules.len().max(1))],
    );
}
