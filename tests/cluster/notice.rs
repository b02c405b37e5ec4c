//! A node is replaced before the cloud takes it.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use spot_expander_testkit::assert_says;
use spot_expander_testkit::cloud::spot;
use spot_expander_testkit::request::offer;
use spot_expander_testkit::sidecar::Sidecar;
use spot_expander_testkit::workload::{Workload, deployment};

use crate::stage::{RETURN_OD, Stage, until_status};

const WARNING: &str = "EC2 Spot Instance Interruption Warning";
const RECOMMENDATION: &str = "EC2 Instance Rebalance Recommendation";

async fn listening(stage: &mut Stage, setting: &str) -> Sidecar {
    let config =
        format!("rebalance: {{ {setting}: true, labelNodes: true, placeholderImage: pause }}");
    listening_with(stage, &config).await
}

async fn listening_with(stage: &mut Stage, config: &str) -> Sidecar {
    let queue = format!("http://{}/1/notices", stage.cloud.address);
    let sidecar =
        stage.setup("first", config).await.args(&["--interruption-queue", &queue]).start().await;
    sidecar.priced("od").await;
    let is_labelled = |node: &serde_json::Value| {
        node["metadata"]["labels"]["spot-expander.io/capacity-type"].is_string()
    };
    stage.until("the nodes are labelled", |stage| stage.nodes.iter().all(is_labelled)).await;
    sidecar
}

fn announce(stage: &Stage, event: &str, nodes: &[String]) {
    let events =
        nodes.iter().map(|node| json!({"detail-type": event, "detail": {"instance-id": node}}));
    stage.cloud.account().queue.extend(events.map(|event| event.to_string()));
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn every_pod_gets_room_at_once_outside_the_pool_and_none_is_evicted_before_it_runs() {
    let mut stage = Stage::running(
        &[("spot", 4)],
        &[deployment("alone", 1, "3"), deployment("web", 6, "2").budget(1)],
    )
    .await;
    let doomed = stage.kubelets.nodes_of("spot");
    let sidecar = listening(&mut stage, "interruptions").await;
    announce(&stage, WARNING, &doomed);
    stage.until_placeholders(7).await;
    stage.stays("no pod is evicted", |stage| stage.moved("web") + stage.moved("alone") == 0).await;
    let placeholders: Vec<_> = stage.kubelets.placeholders().cloned().collect();
    assert_eq!(
        sidecar.ask(&offer(&["spot", "od"]).pods(0..7).nodes(4).identities(&placeholders)).await,
        ["od"]
    );

    stage.grow("od", 4).await;
    stage.until("every pod has left", |stage| stage.in_phase("emptied") == doomed).await;
    stage.until("all serve", |stage| stage.kubelets.serving("web").count() == 6).await;
    assert_eq!([stage.fewest("web"), stage.moved("web"), stage.moved("alone")], [5, 6, 1]);
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_pod_that_tolerates_everything_is_evicted_once_though_it_comes_straight_back() {
    let tolerant = deployment("tolerant", 1, "1")
        .with("tolerations", json!([{"operator": "Exists"}]))
        .with("terminationGracePeriodSeconds", json!(600));
    let mut stage = Stage::running(&[("spot", 1)], &[tolerant]).await;
    let _sidecar = listening(&mut stage, "interruptions").await;
    stage.stays("it has run for a while", |stage| stage.moved("tolerant") == 0).await;
    announce(&stage, WARNING, &stage.kubelets.nodes_of("spot"));
    stage
        .until("it is back", |stage| {
            stage.moved("tolerant") == 1 && stage.kubelets.serving_in("spot", "tolerant") == 1
        })
        .await;
    stage.stays("it is left there", |stage| stage.moved("tolerant") == 1).await;
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_recommendation_moves_pods_to_another_pool_and_never_back() {
    let mut stage = Stage::running(&[("spot", 1)], &[deployment("web", 2, "1")]).await;
    stage.cloud.account().add(spot("other", "c5.xlarge", 'a', 0.09));
    let at_risk = stage.kubelets.nodes_of("spot");
    let sidecar = listening(&mut stage, "recommendations").await;
    announce(&stage, RECOMMENDATION, &at_risk);
    stage.until_placeholders(2).await;
    let other = stage.grow("other", 1).await;
    stage.until_serving("other", "web", 2).await;

    announce(&stage, RECOMMENDATION, &other);
    until_status(&sidecar, "recommendation stays 2").await;
    assert_eq!((stage.moved("web"), stage.fewest("web")), (2, 1));
}

/// Four replicas fill one node, and may go one at a time.
async fn one_full_node() -> (Stage, Vec<String>) {
    let stage = Stage::running(&[("spot", 1)], &[deployment("web", 4, "1").budget(1)]).await;
    let doomed = stage.kubelets.nodes_of("spot");
    (stage, doomed)
}

/// With no node bought. A pod that waited for its last moment would stop with the others.
async fn all_move_one_at_a_time(stage: &mut Stage, doomed: &[String]) {
    announce(stage, WARNING, doomed);
    let has_left = |stage: &Stage| {
        stage.kubelets.serving("web").filter(|node| *node != doomed[0]).count() == 4
    };
    stage.until("all serve elsewhere", has_left).await;
    assert_eq!((stage.moved("web"), stage.fewest("web")), (4, 3));
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn room_in_the_same_pool_is_used_even_where_placeholders_are_refused() {
    let (mut stage, doomed) = one_full_node().await;
    stage.grow("spot", 1).await;
    stage.refuse_pods("kube-system").await;
    let sidecar = listening(&mut stage, "interruptions").await;
    assert_says(
        &sidecar.setup.run(&["doctor"]).await.1,
        &["a placeholder would be refused", "exceeded quota"],
    );
    all_move_one_at_a_time(&mut stage, &doomed).await;
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn with_no_room_and_no_placeholder_all_but_one_go_at_once_so_that_the_autoscaler_buys() {
    let mut stage = Stage::running(&[("spot", 1)], &[deployment("web", 3, "1")]).await;
    stage.refuse_pods("kube-system").await;
    let _sidecar = listening(&mut stage, "interruptions").await;
    announce(&stage, WARNING, &stage.kubelets.nodes_of("spot"));
    stage.until("two have gone", |stage| stage.moved("web") == 2).await;
    stage.stays("one serves", |stage| stage.kubelets.serving("web").count() == 1).await;
    stage.grow("od", 1).await;
    stage.until_serving("od", "web", 3).await;
    assert_eq!(stage.fewest("web"), 1);
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn room_that_overprovisioning_and_expendable_pods_hold_is_used() {
    let (mut stage, doomed) = one_full_node().await;
    stage.grow("own", 1).await;
    let fillers =
        [stage.filler("spare", -10, "2").await, stage.filler("expendable", -100, "2").await];
    stage.run(&fillers).await;
    let _sidecar = listening(&mut stage, "interruptions").await;
    all_move_one_at_a_time(&mut stage, &doomed).await;
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_node_that_a_return_has_just_emptied_is_opened_again() {
    let mut stage = Stage::running(&[("od", 1)], &[deployment("web", 4, "1").budget(1)]).await;
    let doomed = stage.grow("spot", 1).await;
    let _sidecar = listening_with(&mut stage, &format!("{RETURN_OD}  interruptions: true")).await;
    stage.until_serving("spot", "web", 4).await;
    stage.until("the old node is emptied", |stage| stage.in_phase("emptied").len() == 1).await;
    stage.kubelets.history.retain(|_, stay| !stay.ended);
    all_move_one_at_a_time(&mut stage, &doomed).await;
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_notice_is_acted_on_while_the_pods_cannot_be_listed_again() {
    let mut stage = Stage::running(&[("spot", 1)], &[deployment("web", 1, "1")]).await;
    let doomed = stage.kubelets.nodes_of("spot");
    stage.grow("od", 1).await;
    let sidecar = listening(&mut stage, "interruptions").await;
    stage
        .cluster
        .delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/spot-expander-plan")
        .await;
    stage.cluster.stop_api_server().await;
    stage.cluster.start_api_server().await;
    until_status(&sidecar, "only notices are acted on").await;
    announce(&stage, WARNING, &doomed);
    stage.until_serving("od", "web", 1).await;
}

fn stopping_in(seconds: u32, workload: Workload) -> Workload {
    workload.with("terminationGracePeriodSeconds", json!(seconds))
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn with_a_grace_period_as_long_as_the_notice_one_serves_until_a_successor_does() {
    let mut stage =
        Stage::running(&[("spot", 1)], &[stopping_in(120, deployment("web", 3, "1"))]).await;
    stage.grow("od", 1).await;
    stage.kubelets.stalled = true;
    let _sidecar = listening(&mut stage, "interruptions").await;
    announce(&stage, WARNING, &stage.kubelets.nodes_of("spot"));
    stage.until("two have gone", |stage| stage.moved("web") == 2).await;
    stage.stays("one serves", |stage| stage.kubelets.serving("web").count() == 1).await;
    stage.kubelets.stalled = false;
    stage.until_serving("od", "web", 3).await;
    assert_eq!(stage.fewest("web"), 1);
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn the_last_moment_counts_from_the_notices_own_time_and_is_for_marked_pods_too() {
    let marked = |name, grace, key, value| {
        stopping_in(grace, deployment(name, 1, "1").annotated(key, value))
    };
    let workloads = [
        marked("precious", 60, "karpenter.sh/do-not-disrupt", "true"),
        marked("unsafe", 60, "cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
        marked("quick", 1, "karpenter.sh/do-not-disrupt", "true"),
    ];
    let mut stage = Stage::running(&[("spot", 1)], &workloads).await;
    stage.grow("od", 1).await;
    let _sidecar = listening(&mut stage, "interruptions").await;
    let (node, sent) =
        (stage.kubelets.nodes_of("spot").remove(0), Timestamp::now() - Duration::from_mins(1));
    let event = json!({"detail-type": WARNING, "time": sent, "detail": {"instance-id": node}});
    stage.cloud.account().queue.push(event.to_string());
    stage
        .until("the slow ones are told", |stage| {
            stage.moved("precious") + stage.moved("unsafe") == 2
        })
        .await;
    assert_eq!(stage.moved("quick"), 0);
    let drain = stage.cluster.get(&format!("/api/v1/nodes/{node}")).await;
    let drain = drain["metadata"]["annotations"]["spot-expander.io/drain"].as_str().unwrap();
    let since = serde_json::from_str::<serde_json::Value>(drain).unwrap()["since"]
        .as_str()
        .unwrap()
        .parse();
    assert!(sent.duration_until(since.unwrap()).abs().as_secs() < 2, "{drain}");
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn scheduled_maintenance_is_drained_with_care_and_the_queue_alone_says_that_it_drains_nothing()
 {
    let mut stage = Stage::running(&[("own", 1)], &[deployment("web", 2, "1")]).await;
    let idle = listening_with(&mut stage, "rebalance: { labelNodes: true }").await;
    assert_says(
        &idle.setup.run(&["doctor"]).await.1,
        &["but drain no node fix: set rebalance.interruptions"],
    );
    assert!(idle.setup.log().contains("will drain no node"));
    drop(idle);

    let _sidecar = listening(&mut stage, "interruptions").await;
    let machine = json!({"entityValue": stage.kubelets.nodes_of("own")[0]});
    let detail = json!({"service": "EC2", "eventTypeCategory": "scheduledChange", "affectedEntities": [machine]});
    stage
        .cloud
        .account()
        .queue
        .push(json!({"detail-type": "AWS Health Event", "detail": detail}).to_string());
    stage.until_placeholders(2).await;
    stage.stays("no pod is evicted", |stage| stage.moved("web") == 0).await;
    stage.grow("od", 1).await;
    stage.until_serving("od", "web", 2).await;
    assert_eq!(stage.fewest("web"), 1);
}
