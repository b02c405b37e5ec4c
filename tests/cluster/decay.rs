//! Holds along a curve, under the roles that we ship, which allow no eviction.

use std::fs;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use spot_expander_testkit::assert_says;
use spot_expander_testkit::cloud::spot;
use spot_expander_testkit::sidecar::Sidecar;

use crate::stage::{Stage, uninstall, until_status};

const DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const CURVES: &str = "/api/v1/namespaces/kube-system/configmaps/spot-expander-decay";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/spot-expander";
const SLOW: &str = "decay: [{ name: web, dimension: cpu, halfLife: 1h }]";

/// Two spot nodes and one on demand are full, and then their load goes.
async fn dip(config: &str) -> (Stage, Sidecar) {
    let mut stage = Stage::with_roles(&["plan", "mark"]).await;
    stage.fill("spot", 2, "web", json!({})).await;
    stage.fill("od", 1, "api", json!({})).await;
    let sidecar = stage.start(config).await;
    sidecar.priced("od").await;
    sidecar.until_metric("decay_demand{set=\"web\"}", 12.0).await;
    for app in ["web", "api"] {
        stage.cluster.scale(app, 0).await;
    }
    until_held(&mut stage, 3).await;
    (stage, sidecar)
}

async fn until_held(stage: &mut Stage, nodes: usize) {
    stage
        .until(&format!("{nodes} are held"), |stage| stage.annotated(DISABLED).len() == nodes)
        .await;
}

async fn curve(stage: &Stage) -> (f64, Timestamp) {
    let map = stage.cluster.get(CURVES).await;
    let anchor: Value = serde_json::from_str(map["data"]["web.cpu"].as_str().unwrap()).unwrap();
    (anchor["value"].as_f64().unwrap(), anchor["at"].as_str().unwrap().parse().unwrap())
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn on_demand_is_released_first_and_then_one_node_at_a_time_never_before_the_curve() {
    let (mut stage, sidecar) = dip(&SLOW.replace("1h", "12s")).await;
    until_held(&mut stage, 2).await;
    assert_eq!(stage.annotated(DISABLED), stage.kubelets.nodes_of("spot"));
    let (peak, began) = curve(&stage).await;
    for (left, vcpus) in [(1, 4.0), (0, 0.4)] {
        until_held(&mut stage, left).await;
        let floor = peak * (-Timestamp::now().duration_since(began).as_secs_f64() / 12.0).exp2();
        assert!(floor <= vcpus, "{left} are left at a floor of {floor}");
    }
    assert_eq!(sidecar.json("/v1/groups").await["problems"], json!([]));
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn returning_load_runs_on_the_held_nodes_and_lifts_the_floor() {
    let (mut stage, sidecar) = dip(SLOW).await;
    until_status(&sidecar, "3 0.3400").await;
    sidecar.until_metric("decay_held_nodes{set=\"web\"}", 3.0).await;
    let cost = sidecar.metric("decay_held_cost_per_hour{set=\"web\"}").await.unwrap();
    assert!((cost - 0.34).abs() < 1e-9, "{cost}");
    stage.cluster.scale("web", 6).await;
    stage.until("all serve", |stage| stage.kubelets.serving("web").count() == 6).await;
    until_held(&mut stage, 0).await;
    sidecar.until_metric("decay_floor{set=\"web\"}", 12.0).await;
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_new_pod_goes_on_along_the_stored_curve() {
    let (mut stage, sidecar) = dip(SLOW).await;
    drop(sidecar);
    // As if that had been an hour ago, written as the first release does.
    let (peak, began) = curve(&stage).await;
    let earlier = json!({"value": peak, "at": began - Duration::from_hours(1)});
    stage.cluster.patch(CURVES, json!({"data": {"web.cpu": earlier.to_string()}})).await;
    let sidecar = stage.setup("second", SLOW).await.start().await;
    until_held(&mut stage, 2).await;
    stage
        .stays("spot is held", |stage| stage.annotated(DISABLED) == stage.kubelets.nodes_of("spot"))
        .await;
    let floor = sidecar.metric("decay_floor{set=\"web\"}").await.unwrap();
    assert!((5.8..6.0).contains(&floor), "{floor}");
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn an_unready_node_turning_it_off_and_uninstall_release_our_holds_and_nobody_elses() {
    let (mut stage, mut sidecar) = dip(SLOW).await;
    let unready = stage.kubelets.nodes_of("od").remove(0);
    stage
        .patch_node(
            &format!("{unready}/status"),
            json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}),
        )
        .await;
    until_held(&mut stage, 2).await;
    stage.patch_node(&unready, json!({"metadata": {"annotations": {DISABLED: "true"}}})).await;
    until_held(&mut stage, 3).await;

    let only_theirs = |stage: &Stage| {
        stage.annotated(DISABLED) == [&*unready]
            && stage.annotated("spot-expander.io/held").is_empty()
    };
    fs::write(sidecar.setup.path("config.yaml"), "").unwrap();
    stage.until("turning it off releases ours", only_theirs).await;
    fs::write(sidecar.setup.path("config.yaml"), SLOW).unwrap();
    until_held(&mut stage, 3).await;
    assert_says(&uninstall(&mut sidecar).await, &["took our marks off 2 nodes"]);
    stage.until("uninstall releases ours", only_theirs).await;
    assert!(stage.cluster.get(CURVES).await.is_null());
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_typo_in_the_config_or_observing_takes_no_lease_and_releases_nothing() {
    let (mut stage, sidecar) = dip(SLOW).await;
    drop(sidecar);
    stage.cluster.delete(LEASE).await;
    let typo = SLOW.replace("halfLife", "halfLfe");
    let mut readers = Vec::new();
    for (flag, config) in [("--fail-open", &*typo), ("--observe", ""), ("--observe", SLOW)] {
        readers.push(stage.setup("second", config).await.args(&[flag]).start().await);
    }
    readers[2].until_metric("decay_demand{set=\"web\"}", 0.0).await;
    stage.stays("all are held", |stage| stage.annotated(DISABLED).len() == 3).await;
    assert!(stage.cluster.get(LEASE).await.is_null());

    fs::write(readers[0].setup.path("config.yaml"), "").unwrap();
    until_held(&mut stage, 0).await;
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_large_held_node_gives_way_to_two_small_ones() {
    let mut stage = Stage::running(&[], &[]).await;
    stage.cloud.account().add(spot("large", "m7i.48xlarge", 'a', 3.0));
    stage.cloud.account().add(spot("small", "m7i.16xlarge", 'a', 1.0));
    stage.grow("large", 3).await;
    let peak = json!({"value": 507.0, "at": Timestamp::now()}).to_string();
    let curves = json!({"metadata": {"name": "spot-expander-decay"}, "data": {"web.cpu": peak}});
    stage.cluster.create("/api/v1/namespaces/kube-system/configmaps", curves).await;
    let config = "rebalance: { labelNodes: true, placeholderImage: pause }
decay: [{ name: web, groups: large|small, dimension: cpu, halfLife: 12h, swap: true }]";
    let sidecar = stage.start(config).await;
    until_status(&sidecar, "gives way to 2 nodes of small").await;
    stage.until_placeholders(2).await;
    let small = stage.grow("small", 2).await;
    stage.until_placeholders(0).await;
    stage
        .stays("two of each are held", |stage| {
            let held = stage.annotated(DISABLED);
            held.len() == 4 && small.iter().all(|node| held.contains(node))
        })
        .await;
}
