//! The autoscaler's two config maps: its status, and the priorities that we publish.

use serde_json::{Value, json};
use spot_expander_testkit::cloud::{FakeCloud, Fault, Kind, spot};
use spot_expander_testkit::control_plane::ControlPlane;
use spot_expander_testkit::machines::{Platform, now};
use spot_expander_testkit::request::offer;
use spot_expander_testkit::sidecar::{Sidecar, outcome};
use spot_expander_testkit::{assert_says, eventually};

use crate::fleet::{Fleet, STOCKOUT, cluster_with, groups, setup_on};

pub const MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
const PRIORITIES: &str =
    "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-priority-expander";

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn with_no_cloud_the_autoscalers_own_time_out_moves_the_next_pick_on() {
    let cluster = cluster_with(&[]).await;
    let setup = setup_on(&cluster, &FakeCloud::with([]).await).await;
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
pub async fn until_published(cluster: &ControlPlane, order: &str) {
    eventually(order, async || {
        let map = cluster.get(PRIORITIES).await;
        let levels: std::collections::BTreeMap<u32, Vec<String>> =
            serde_saphyr::from_str(map["data"]["priorities"].as_str().unwrap_or("{}")).unwrap();
        levels
            .values()
            .rev()
            .map(|level| level.join("=").replace(['^', '$', '\\'], ""))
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
    let mut fleet = Fleet::of(Platform::Gardener, Kind::Aws).await;
    let config = "backoff: {capacity: {initial: 20s}, halfLife: 1s}";
    let mut sidecar = fleet.setup().await.config(config).args(&["--publish"]).start().await;
    until_published(&fleet.cluster, "spot=twin other od .*").await;
    fleet.fail(1, 0, STOCKOUT).await;
    fleet.resize(0).await;
    until_published(&fleet.cluster, "other od spot twin .*").await;
    until_published(&fleet.cluster, "spot=twin other od .*").await;
    assert!(sidecar.setup.log().matches("published priorities").count() <= 4);

    assert_says(&uninstall(&mut sidecar).await, &["deleted"]);
    assert!(fleet.cluster.get(PRIORITIES).await.is_null());
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn someone_elses_config_map_is_left_alone_until_taken_over_and_is_then_restored() {
    let cluster = cluster_with(&[]).await;
    let aws = FakeCloud::with(groups().into_iter().filter(|group| group.name != "twin")).await;
    let setup = setup_on(&cluster, &aws).await;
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

    let setup = setup_on(&cluster, &aws).await;
    drop(refusing);
    let mut sidecar = setup.args(&["--publish", "--take-over", "--keep-tiers"]).start().await;
    until_published(&cluster, "other od spot .*").await;
    assert_says(&uninstall(&mut sidecar).await, &["restored"]);
    assert_eq!(cluster.get(PRIORITIES).await["data"], theirs);
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn azures_sizes_come_from_its_list_or_the_nodes_and_from_their_names_only_without_either() {
    let cluster = cluster_with(&[]).await;
    let sizes = [
        ("ds12", "Standard_DS12_v2", 0.05),
        ("e4", "Standard_E4s_v5", 0.04),
        ("two", "Standard_E8-2s_v5", 0.08),
    ];
    let azure =
        FakeCloud::of(Kind::Azure, sizes.map(|(name, size, price)| spot(name, size, 'a', price)))
            .await;
    let publish = async || {
        setup_on(&cluster, &azure)
            .await
            .config("spread: {margin: 0%}")
            .args(&["--publish"])
            .start()
            .await
    };
    let listed = publish().await;
    until_published(&cluster, "e4 ds12 two .*").await;
    drop(listed);
    azure.fault("ResourceSkus", Fault::Deny);
    let _guessed = publish().await;
    until_published(&cluster, "ds12 e4=two .*").await;
    for ((name, size, _), cpus) in sizes.into_iter().zip([4, 4, 2]) {
        let labels = json!({"node.kubernetes.io/instance-type": size});
        cluster.add_labelled_node(name, &format!("azure:///1/{name}"), cpus, labels).await;
    }
    until_published(&cluster, "e4 ds12 two .*").await;
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_quota_whose_name_the_status_has_cut_off_is_read_from_the_autoscalers_event() {
    let cluster = cluster_with(&[]).await;
    let sizes = [("d", "Standard_D2s_v5", 0.02), ("f", "Standard_F2s_v2", 0.03)];
    let groups = sizes.map(|(name, size, price)| spot(name, size, 'a', price));
    let azure = FakeCloud::of(Kind::Azure, groups).await;
    let sidecar = setup_on(&cluster, &azure).await.start().await;
    sidecar.until_group("f", "verdict", "eligible").await;

    let url = "/a-long-name".repeat(45);
    let whole =
        format!("PUT {url}: OperationNotAllowed: it would exceed the LowPriorityCores quota");
    let about = json!({"kind": "ConfigMap", "namespace": "kube-system", "name": "cluster-autoscaler-status"});
    let message = format!("Scale-up failed for group d: {whole}");
    let event = json!({"metadata": {"name": "failed"}, "involvedObject": about, "reason": "FailedToScaleUpGroup", "message": message});
    cluster.create("/api/v1/namespaces/kube-system/events", event).await;
    let error = json!({"errorCode": "cloudProviderError", "errorMessage": format!("{}<truncated>", &whole[..489])});
    let scale_up = json!({"status": "Backoff", "backoffInfo": error, "lastTransitionTime": now()});
    let status = json!({"nodeGroups": [{"name": "d", "scaleUp": scale_up}, {"name": "f"}]});
    let data = json!({"status": status.to_string()});
    cluster
        .create(MAPS, json!({"metadata": {"name": "cluster-autoscaler-status"}, "data": data}))
        .await;
    sidecar.until_group("f", "verdict", "backed-off").await;
}
