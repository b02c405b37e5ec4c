//! Gardener, Cluster API, the autoscaler's status, and publishing; each under the roles that we ship.
//! The test plays the machine controllers.

use jiff::Timestamp;
use serde_json::{Value, json};
use spot_expander_testkit::cloud::{FakeCloud, Kind, NO_CAPACITY, on_demand, spot};
use spot_expander_testkit::control_plane::ControlPlane;
use spot_expander_testkit::request::offer;
use spot_expander_testkit::sidecar::{Setup, Sidecar, outcome};
use spot_expander_testkit::{assert_says, eventually, manifests};

const GARDENER: &str = "/apis/machine.sapcloud.io/v1alpha1/namespaces/default";
const CLUSTER_API: &str = "/apis/cluster.x-k8s.io/v1beta2/namespaces/default";
const INFRASTRUCTURE: &str = "/apis/infrastructure.cluster.x-k8s.io/v1beta2/namespaces/default";
const MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
const PRIORITIES: &str =
    "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-priority-expander";
/// The first two share a pool.
const GROUPS: [&str; 4] = ["spot", "twin", "other", "od"];

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

async fn prices() -> FakeCloud {
    FakeCloud::with([
        spot("spot", "m5.large", 'a', 0.03),
        spot("other", "c5.large", 'a', 0.05),
        on_demand("od", "m5.large", 0.1),
    ])
    .await
}

async fn cluster_with(machines_role: Option<&str>) -> (ControlPlane, Setup, FakeCloud) {
    let (cluster, aws) = (ControlPlane::start().await, prices().await);
    let mut roles = manifests::rbac("deploy/kustomize/publisher");
    roles.extend(machines_role.into_iter().flat_map(manifests::file));
    cluster.apply(&roles);
    let setup = Setup::new(&aws).kubeconfig(&cluster.kubeconfig_of("spot-expander").await);
    (cluster, setup, aws)
}

fn on_machines(setup: Setup, cloud: &str) -> Setup {
    setup.cloud(cloud).args(&[
        "--machine-kubeconfig",
        "kubeconfig",
        "--machine-namespace",
        "default",
    ])
}

async fn add(cluster: &ControlPlane, api: &str, kind: &str, mut object: Value) {
    object["apiVersion"] = api.split('/').skip(2).take(2).collect::<Vec<_>>().join("/").into();
    object["kind"] = kind.into();
    cluster.create(&format!("{api}/{}", plural(kind)), object).await;
}

fn plural(kind: &str) -> String {
    kind.to_lowercase() + if kind.ends_with('s') { "es" } else { "s" }
}

async fn define(cluster: &ControlPlane, api: &str, kinds: &[&str]) {
    let parts: Vec<_> = api.split('/').collect();
    for kind in kinds {
        cluster.define(parts[2], parts[3], kind, &plural(kind)).await;
    }
}

async fn gardener() -> (ControlPlane, Setup) {
    let (cluster, setup, _) = cluster_with(Some("deploy/gardener/rbac.yaml")).await;
    define(&cluster, GARDENER, &["Machine", "MachineDeployment", "MachineClass"]).await;
    for (name, kind) in GROUPS.into_iter().zip(["m5.large", "m5.large", "c5.large", "m5.large"]) {
        let spec = if name == "od" {
            json!({})
        } else {
            json!({"instanceMarketOptions": {"marketType": "spot"}})
        };
        let template = json!({"instanceType": kind, "zone": "us-east-1a", "capacity": {"cpu": "2", "memory": "8Gi"}});
        let class = json!({"metadata": {"name": name}, "provider": "AWS", "providerSpec": spec, "nodeTemplate": template});
        add(&cluster, GARDENER, "MachineClass", class).await;
        let spec = json!({"replicas": 0, "selector": {"matchLabels": {"name": name}}, "template": {"spec": {"class": {"name": name}}}});
        add(
            &cluster,
            GARDENER,
            "MachineDeployment",
            json!({"metadata": {"name": name}, "spec": spec}),
        )
        .await;
    }
    (cluster, on_machines(setup, "gardener").args(&["--prices-from", "aws"]))
}

async fn fail(cluster: &ControlPlane, group: &str) {
    let last = json!({
        "type": "Create",
        "state": "Failed",
        "errorCode": "ResourceExhausted",
        "description": "machine codes error: code = [ResourceExhausted] message = [InsufficientInstanceCapacity: none left]",
        "lastUpdateTime": now(),
    });
    let machine = json!({"metadata": {"name": group, "labels": {"name": group}}, "status": {"lastOperation": last}});
    add(cluster, GARDENER, "Machine", machine).await;
}

async fn started(setup: Setup) -> Sidecar {
    let sidecar = setup.start().await;
    assert_eq!(
        [sidecar.priced("spot").await, sidecar.priced("od").await],
        ["spot 0.0300", "on-demand 0.1000"]
    );
    sidecar.until_group("spot", "verdict", "eligible").await;
    sidecar
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_failed_spot_machine_backs_off_its_pool_and_is_remembered_once_deleted() {
    let (cluster, setup) = gardener().await;
    let mut sidecar = started(setup).await;
    assert_eq!(sidecar.ask(&offer(&GROUPS)).await, ["spot", "twin"]);

    fail(&cluster, "spot").await;
    cluster.delete(&format!("{GARDENER}/machines/spot")).await;
    sidecar.until_group("twin", "verdict", "backed-off").await;
    assert_eq!(sidecar.ask(&offer(&GROUPS)).await, ["other"]);
    assert_eq!(sidecar.json("/v1/groups").await["problems"], json!([]));

    sidecar.terminate().await;
    sidecar.restart().await;
    assert_eq!(sidecar.ask(&offer(&GROUPS)).await, ["other"]);
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_broken_watch_is_shown_and_recovers() {
    let (mut cluster, setup) = gardener().await;
    let sidecar = started(setup).await;
    let broken = async || {
        sidecar.get("/v1/groups").await.contains("machines.machine.sapcloud.io:list,watch")
    };
    cluster.stop_api_server().await;
    eventually("the broken watch is shown", broken).await;
    assert_eq!(sidecar.ask(&offer(&["spot", "od"])).await, ["spot"]);

    cluster.start_api_server().await;
    let watching = async || {
        let metrics = cluster.text("/metrics").await;
        let ours = |line: &&str| {
            line.starts_with("apiserver_longrunning_requests")
                && line.contains(r#"resource="machines""#)
        };
        metrics.lines().filter(ours).any(|line| line.ends_with(" 1"))
    };
    eventually("the watch is back", watching).await;
    fail(&cluster, "spot").await;
    cluster.delete(&format!("{GARDENER}/machines/spot")).await;
    sidecar.until_group("spot", "verdict", "backed-off").await;
    assert!(!broken().await);
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_missing_crd_or_permission_is_named() {
    let (cluster, setup, _) = cluster_with(None).await;
    let setup = on_machines(setup, "gardener");
    assert_says(
        &setup.run(&["doctor"]).await.1,
        &["no CRD for MachineDeployment in machine.sapcloud.io"],
    );
    define(&cluster, GARDENER, &["MachineDeployment"]).await;
    assert_says(
        &setup.run(&["doctor"]).await.1,
        &["fix: allow machinedeployments.machine.sapcloud.io:list"],
    );
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn cluster_api_deployments_sets_and_pools_are_read_and_only_real_failures_count() {
    let (cluster, setup, _) = cluster_with(Some("deploy/cluster-api/rbac.yaml")).await;
    define(&cluster, CLUSTER_API, &["Machine", "MachineDeployment", "MachineSet", "MachinePool"])
        .await;
    define(&cluster, INFRASTRUCTURE, &["AWSMachineTemplate", "AWSMachinePool"]).await;
    let machine = |spec: Value| json!({"template": {"spec": spec}});
    let pool = json!({"availabilityZones": ["us-east-1a"], "awsLaunchTemplate": {"instanceType": "c5.large", "spotMarketOptions": {}}});
    for (kind, name, template, spec) in [
        (
            "MachineDeployment",
            "spot",
            "AWSMachineTemplate",
            machine(json!({"instanceType": "m5.large", "spotMarketOptions": {"maxPrice": ""}})),
        ),
        ("MachinePool", "other", "AWSMachinePool", pool),
        ("MachineSet", "od", "AWSMachineTemplate", machine(json!({"instanceType": "m5.large"}))),
    ] {
        add(&cluster, INFRASTRUCTURE, template, json!({"metadata": {"name": name}, "spec": spec}))
            .await;
        let reference =
            json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": template, "name": name});
        let mut spec =
            machine(json!({"failureDomain": "us-east-1a", "infrastructureRef": reference}));
        spec["selector"] = json!({"matchLabels": {"group": name}});
        let sizes = json!({"cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": "9"});
        add(
            &cluster,
            CLUSTER_API,
            kind,
            json!({"metadata": {"name": name, "annotations": sizes}, "spec": spec}),
        )
        .await;
    }
    let unready = |reason, message| json!({"conditions": [{"type": "InfrastructureReady", "status": "False", "reason": reason, "message": message, "lastTransitionTime": now()}]});
    let machine = |group, status| json!({"metadata": {"name": group, "labels": {"group": group}}, "status": status});
    add(
        &cluster,
        CLUSTER_API,
        "Machine",
        machine("od", unready("DoesNotExist", "AWSMachine does not exist")),
    )
    .await;

    let ids =
        ["MachineDeployment/default/spot", "MachinePool/default/other", "MachineSet/default/od"];
    let sidecar = on_machines(setup, "cluster-api").args(&["--prices-from", "aws"]).start().await;
    assert_eq!(
        [sidecar.priced(ids[1]).await, sidecar.priced(ids[2]).await],
        ["spot 0.0500", "on-demand 0.1000"]
    );
    assert_eq!(sidecar.ask(&offer(&ids)).await, [ids[0]]);
    add(
        &cluster,
        CLUSTER_API,
        "Machine",
        machine("spot", unready("InstanceProvisionFailed", NO_CAPACITY)),
    )
    .await;
    sidecar.until_group(ids[0], "verdict", "backed-off").await;
    assert_eq!(sidecar.ask(&offer(&ids)).await, [ids[1]]);
    cluster
        .patch(
            &format!("{CLUSTER_API}/machinepools/other"),
            json!({"status": unready("NotReady", NO_CAPACITY)}),
        )
        .await;
    sidecar.until_group(ids[1], "verdict", "backed-off").await;
    sidecar.until_group(ids[2], "verdict", "eligible").await;
    assert_eq!(sidecar.json("/v1/groups").await["problems"], json!([]));
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn azure_and_gcp_price_machines_that_they_do_not_manage() {
    let (cluster, _) = gardener().await;
    for (kind, instance_type, zone) in
        [(Kind::Azure, "Standard_D2s_v5", "eastus-1"), (Kind::Gcp, "n2-standard-2", "us-east-1-a")]
    {
        let (cloud, name) = (
            FakeCloud::of(kind, [on_demand("od", instance_type, 0.1)]).await,
            format!("{kind:?}").to_lowercase(),
        );
        let zone = if kind == Kind::Gcp {
            cloud.id("od").split('/').nth_back(2).unwrap().to_owned()
        } else {
            zone.to_owned()
        };
        let class = json!({"provider": name, "nodeTemplate": {"instanceType": instance_type, "zone": zone}});
        cluster.patch(&format!("{GARDENER}/machineclasses/od"), class).await;
        let setup = on_machines(Setup::new(&cloud).kubeconfig(&cluster.kubeconfig), "gardener")
            .env("LOCATION", "eastus");
        assert_eq!(
            setup.args(&["--prices-from", &name]).start().await.priced("od").await,
            "on-demand 0.1000"
        );
    }
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn with_no_cloud_the_autoscalers_own_time_out_moves_the_next_pick_on() {
    let (cluster, setup, _) = cluster_with(None).await;
    let status = |scale_up: Value| json!({"status": json!({"nodeGroups": [{"name": "spot", "scaleUp": scale_up}, {"name": "od"}]}).to_string()});
    let data = status(json!({"status": "NoActivity", "lastTransitionTime": now()}));
    cluster
        .create(MAPS, json!({"metadata": {"name": "cluster-autoscaler-status"}, "data": data}))
        .await;
    let prices = "prices: {overrides: [{groups: spot, purchase: spot, hourly: 0.03}, {groups: od, hourly: 0.1}]}";
    let sidecar = setup.cloud("none").config(prices).start().await;
    assert_eq!(sidecar.ask(&offer(&["spot", "od"])).await, ["spot"]);

    let data = status(
        json!({"status": "Backoff", "backoffInfo": {"errorCode": "timeout"}, "lastTransitionTime": null}),
    );
    cluster.patch(&format!("{MAPS}/cluster-autoscaler-status"), json!({"data": data})).await;
    sidecar.until_metric(r#"launch_failures_total{class="timeout"}"#, 1.0).await;
    assert_eq!(sidecar.ask(&offer(&["spot", "od"])).await, ["od"]);
}

/// The patterns from the highest priority down, without their anchors.
async fn until_published(cluster: &ControlPlane, order: &str) {
    eventually(order, async || {
        let map = cluster.get(PRIORITIES).await;
        let levels: std::collections::BTreeMap<u32, Vec<String>> =
            serde_saphyr::from_str(map["data"]["priorities"].as_str().unwrap_or("{}")).unwrap();
        levels
            .values()
            .rev()
            .map(|level| level.join("=").replace(['^', '$'], ""))
            .collect::<Vec<_>>()
            .join(" ")
            == order
    })
    .await;
}

async fn uninstall(sidecar: &mut Sidecar) -> String {
    sidecar.terminate().await;
    let mut command = sidecar.setup.beside();
    command.args(["uninstall", "--kubeconfig", "kubeconfig"]);
    outcome(command).await.1
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn the_config_map_follows_an_outage_and_a_recovery_in_few_writes() {
    let (cluster, setup) = gardener().await;
    let config = "backoff: {capacity: {initial: 20s}, halfLife: 1s}";
    let mut sidecar = setup.config(config).args(&["--publish"]).start().await;
    until_published(&cluster, "spot=twin other od .*").await;
    fail(&cluster, "spot").await;
    until_published(&cluster, "other od spot twin .*").await;
    until_published(&cluster, "spot=twin other od .*").await;
    assert!(sidecar.setup.log().matches("published priorities").count() <= 4);

    assert_says(&uninstall(&mut sidecar).await, &["deleted"]);
    assert!(cluster.get(PRIORITIES).await.is_null());
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn someone_elses_config_map_is_left_alone_until_taken_over_and_is_then_restored() {
    let (cluster, setup, aws) = cluster_with(None).await;
    let theirs = json!({"priorities": "# ours\n10: ['.*']\n50: [other, od]\n", "note": "keep"});
    cluster
        .create(
            MAPS,
            json!({"metadata": {"name": "cluster-autoscaler-priority-expander"}, "data": theirs}),
        )
        .await;
    let refusing = setup.args(&["--publish"]).start().await;
    refusing.until_metric(r#"config_valid{part="priorities"}"#, 0.0).await;
    assert_eq!(cluster.get(PRIORITIES).await["data"], theirs);

    let setup = Setup::new(&aws).kubeconfig(&cluster.kubeconfig_of("spot-expander").await);
    drop(refusing);
    let mut sidecar = setup.args(&["--publish", "--take-over", "--keep-tiers"]).start().await;
    until_published(&cluster, "other od spot .*").await;
    assert_says(&uninstall(&mut sidecar).await, &["restored"]);
    assert_eq!(cluster.get(PRIORITIES).await["data"], theirs);
}
