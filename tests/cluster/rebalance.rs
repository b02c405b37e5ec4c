//! Drains, under the roles that we ship.

use std::fs;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use spot_expander_testkit::cloud::{FakeCloud, Kind, Launches, NO_CAPACITY, on_demand, spot};
use spot_expander_testkit::request::offer;
use spot_expander_testkit::{assert_says, eventually};

use crate::stage::{ROLES, Stage, uninstall, until_status};

const DRY: Launches = Launches::Fail { room: 0, status: "Failed", message: NO_CAPACITY };
/// Only for fallbacks.
const RETURN: &str = "rebalance:\n  labelNodes: true\n  placeholderImage: pause\n  maxDrains: 100%\n  return: { mode: always }\n";

fn return_od() -> String {
    RETURN.replace("always", "always, groups: od")
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn fallback_nodes_get_spot_first_and_are_then_drained_and_others_stay() {
    let mut stage = Stage::with_roles(&ROLES).await;
    stage.fill("own", 1, "steady", json!({})).await;
    stage.cloud.group("spot").launches = DRY;
    let sidecar = stage.start(RETURN).await;
    sidecar.priced("od").await;
    let request = offer(&["spot", "od"]).pods(0..12).nodes(6);
    assert_eq!(sidecar.ask(&request).await, ["spot"]);
    stage.cloud.resize("spot", 6);
    sidecar.until_group("spot", "verdict", "backed-off").await;
    stage.cloud.resize("spot", 0);
    assert_eq!(sidecar.ask(&request).await, ["od"]);
    let fallbacks = stage.fill("od", 6, "web", json!({})).await;
    until_status(&sidecar, "no spot group that suits its pods is healthy").await;

    stage.cloud.group("spot").launches = Launches::Succeed;
    assert!(sidecar.exec(&["clear", "spot"]).await.0);
    stage.until_placeholders(12).await;
    stage.stays("no pod is evicted", |stage| stage.kubelets.serving_in("od", "web") == 12).await;
    for placeholder in stage.kubelets.placeholders() {
        assert_eq!(
            (&placeholder["spec"]["priority"], &placeholder["metadata"]["labels"]["app"]),
            (&json!(-5), &Value::Null)
        );
    }
    stage.grow("spot", 6).await;
    stage.until_serving("spot", "web", 12).await;
    stage.until_placeholders(0).await;
    assert_eq!((stage.tainted(), stage.kubelets.serving_in("own", "steady")), (fallbacks, 2));
    stage.cluster.until_event("Drained:").await;
    sidecar.until_metric("evictions_total{reason=\"return\"}", 12.0).await;
    assert_eq!(sidecar.json("/v1/groups").await["problems"], json!([]));
    assert!(stage.cloud.account().resizes.iter().all(|resize| !resize.ours));
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn room_on_demand_is_no_room_and_a_failed_launch_undoes_the_return() {
    let mut stage = Stage::with_roles(&ROLES).await;
    stage.fill("od", 1, "web", json!({})).await;
    stage.grow("own", 2).await;
    let sidecar = stage.setup("first", &return_od()).await.args(&["--handover"]).start().await;
    stage.until_placeholders(2).await;
    let unbound =
        |stage: &Stage| stage.kubelets.placeholders().all(|pod| pod["spec"]["nodeName"].is_null());
    stage.stays("the placeholders wait", unbound).await;

    let placeholders: Vec<_> = stage.kubelets.placeholders().cloned().collect();
    let request = offer(&["spot", "od"]).pods(0..2).identities(&placeholders);
    assert_eq!(sidecar.ask(&request).await, ["spot"]);
    stage.cloud.group("spot").launches = DRY;
    stage.cloud.resize("spot", 1);
    stage.cluster.until_event("DrainGivenUp:").await;
    stage
        .until("the return is undone", |stage| {
            stage.tainted().is_empty() && stage.kubelets.placeholders().count() == 0
        })
        .await;
    assert_eq!(sidecar.ask(&request).await, [""; 0]);
    assert!(sidecar.exec(&["clear", "spot"]).await.0);
    stage.stays("it is not tried again", |stage| stage.tainted().is_empty()).await;
    until_status(&sidecar, "spot failed to launch; no new try before").await;
    assert_eq!((stage.fewest("web"), stage.cloud.group("od").desired), (2, 1));
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn only_the_stateless_node_is_drained_and_the_others_say_why() {
    let mut stage = Stage::with_roles(&ROLES).await;
    stage.fill("od", 1, "guarded", json!({})).await;
    stage.add_budget("guarded", 2).await;
    stage.cluster.add_volume("data", "us-east-1b").await;
    stage.cloud.group("od").zones.insert(0, "us-east-1b".into());
    stage
        .fill(
            "od",
            1,
            "store",
            json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}),
        )
        .await;
    stage.cloud.group("od").zones = vec!["us-east-1a".into()];
    let stateless = stage.fill("od", 1, "web", json!({})).await;
    stage.grow("spot", 3).await;

    let sidecar = stage.start(&return_od()).await;
    stage.until_serving("spot", "web", 2).await;
    stage.stays("the others are untainted", |stage| stage.tainted() == stateless).await;
    for reason in [
        "the disruption budget default/guarded allows no eviction",
        "has a volume in a zone without spot",
    ] {
        until_status(&sidecar, reason).await;
        stage.cluster.until_event(reason).await;
    }
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn concurrent_drains_by_two_replicas_use_a_budget_to_the_full_and_never_exceed_it() {
    let mut stage = Stage::with_roles(&ROLES).await;
    stage.fill("od", 4, "web", json!({})).await;
    stage.add_budget("web", 5).await;
    stage.grow("spot", 4).await;
    stage.kubelets.stalled = true;
    let mut first = stage.start(&return_od()).await;
    stage.until_serving("od", "web", 5).await;
    let second = stage.setup("second", &return_od()).await.start().await;
    until_status(&second, "Another replica holds the lease").await;
    let story = second.exec(&["explain", "--node", &stage.in_phase("evicting")[0]]).await.1;
    assert!(story.contains("(return, ") && !second.setup.log().contains("(return, "), "{story}");
    stage.stays("three are down", |stage| stage.kubelets.serving("web").count() == 5).await;
    let evictions = "evictions_total{reason=\"return\"}";
    assert_eq!(
        (first.metric(evictions).await, second.metric(evictions).await.unwrap_or(0.0)),
        (Some(3.0), 0.0)
    );

    first.kill();
    stage.kubelets.stalled = false;
    stage.until_serving("spot", "web", 8).await;
    assert_eq!((stage.fewest("web"), second.metric(evictions).await), (5, Some(5.0)));
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_drain_goes_on_after_kill_9_in_each_phase_with_nothing_but_the_cluster_to_go_by() {
    let mut stage = Stage::with_roles(&ROLES).await;
    stage.fill("od", 2, "web", json!({})).await;
    stage.add_budget("web", 3).await;
    let sidecar = stage.start(&return_od()).await;
    stage.until_placeholders(4).await;
    drop(sidecar);

    stage.kubelets.stalled = true;
    let sidecar = stage.start(&return_od()).await;
    stage.grow("spot", 2).await;
    stage.until_serving("od", "web", 3).await;
    drop(sidecar);

    stage.kubelets.stalled = false;
    let sidecar = stage.start(&return_od()).await;
    stage.until_serving("spot", "web", 4).await;
    stage.until_placeholders(0).await;
    sidecar.until_metric("drain_nodes{reason=\"return\",state=\"emptied\"}", 2.0).await;
    assert_eq!(stage.fewest("web"), 3);
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn with_no_placeholders_a_notice_by_queue_taint_or_condition_evicts_within_five_seconds() {
    let mut stage = Stage::with_roles(&ROLES).await;
    let nodes = stage.fill("spot", 3, "web", json!({})).await;
    let queue = format!("http://{}/1/notices", stage.cloud.address);
    let setup = stage.setup("first", "rebalance: { interruptions: true, maxDrains: 1 }").await;
    let sidecar = setup.args(&["--interruption-queue", &queue]).start().await;
    sidecar.priced("spot").await;
    stage.cloud.account().queue.push("not an event".into());
    stage.until("the queue is read", |stage| stage.cloud.account().queue.is_empty()).await;

    for (way, node) in nodes.iter().enumerate() {
        let noticed = Timestamp::now();
        if way == 0 {
            let event = json!({"detail-type": "EC2 Spot Instance Interruption Warning", "detail": {"instance-id": node}});
            stage.cloud.account().queue.push(event.to_string());
        } else if way == 1 {
            let taint = json!({"key": "cloud.google.com/impending-node-termination", "effect": "NoSchedule"});
            stage.patch_node(node, json!({"spec": {"taints": [taint]}})).await;
        } else {
            let conditions = json!([{"type": "Ready", "status": "True"}, {"type": "VMEventScheduled", "status": "True", "message": "Preempt"}]);
            stage
                .patch_node(
                    &format!("{node}/status"),
                    json!({"status": {"conditions": conditions}}),
                )
                .await;
        }
        // The last replica has no successor to wait for, and so runs to its last moment.
        stage.until_serving("spot", "web", (4 - 2 * way).max(1)).await;
        let took = Timestamp::now().duration_since(noticed).unsigned_abs();
        println!("from notice to the last eviction: {took:.1?}");
        assert!(stage.tainted() == nodes[..=way] && took < Duration::from_secs(5));
    }
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn off_watches_no_pod_a_dry_run_writes_nothing_and_stop_and_uninstall_leave_nothing() {
    let mut stage = Stage::with_roles(&ROLES[..1]).await;
    stage.fill("od", 1, "web", json!({})).await;
    let mut sidecar = stage.start("").await;
    let configure = |config: String| fs::write(sidecar.setup.path("config.yaml"), config).unwrap();
    let clean =
        |stage: &Stage| stage.tainted().is_empty() && stage.kubelets.placeholders().count() == 0;
    let watches = "api_calls_total{action=\"pods:list,watch\",outcome=\"ok\"}";
    stage.stays("nothing is drained", clean).await;
    assert_eq!(sidecar.metric(watches).await, None);

    configure(return_od() + "  dryRun: true");
    until_status(&sidecar, "return reserving 2 0.1300 This is a dry run").await;
    assert_eq!(sidecar.metric(watches).await, Some(1.0));
    assert_eq!(sidecar.json("/v1/groups").await["problems"], json!([]));

    configure(return_od());
    assert_says(
        &sidecar.setup.run(&["doctor"]).await.1,
        &["may not patch nodes", "may not create pods/eviction"],
    );
    stage.grant(&ROLES);
    stage.until_placeholders(2).await;
    assert!(!sidecar.setup.run(&["doctor"]).await.1.contains("may not"));
    configure(return_od() + "  stop: true");
    stage.until("the stop leaves nothing", clean).await;

    configure(return_od());
    stage.until_placeholders(2).await;
    assert_says(
        &uninstall(&mut sidecar).await,
        &["deleted 2 placeholders, and took our marks off 1 node"],
    );
    stage.until("the uninstall leaves nothing", clean).await;
    let lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/spot-expander";
    eventually("the lease is gone", async || stage.cluster.get(lease).await.is_null()).await;
    assert_eq!(stage.fewest("web"), 2);
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_node_returns_to_spot_on_azure_and_on_gcp() {
    for (kind, size) in [(Kind::Azure, "Standard_D4s_v5"), (Kind::Gcp, "n2-standard-4")] {
        let groups = [spot("spot", size, 'a', 0.04), on_demand("od", size, 0.2)];
        let mut stage = Stage::on(FakeCloud::of(kind, groups).await, &ROLES).await;
        let old = stage.fill("od", 1, "web", json!({})).await;
        let discovery = ["--node-group-auto-discovery", "mig:namePrefix=[a-z]"];
        let setup =
            stage.setup("first", &format!("polling: {{groups: 1s}}\n{}", return_od())).await;
        let sidecar = setup.args(if kind == Kind::Gcp { &discovery } else { &[] }).start().await;
        stage.return_to("spot", "web").await;
        assert_eq!((stage.tainted(), stage.fewest("web")), (old, 1));
        assert_eq!(sidecar.json("/v1/groups").await["problems"], json!([]));
    }
}
