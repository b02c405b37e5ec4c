//! A node is replaced before the cloud takes it.

use serde_json::json;
use spot_expander_testkit::cloud::spot;
use spot_expander_testkit::request::offer;
use spot_expander_testkit::sidecar::Sidecar;
use spot_expander_testkit::workload::deployment;

use crate::stage::{Stage, until_status};

const WARNING: &str = "EC2 Spot Instance Interruption Warning";
const RECOMMENDATION: &str = "EC2 Instance Rebalance Recommendation";

async fn listening(stage: &mut Stage, setting: &str) -> Sidecar {
    let queue = format!("http://{}/1/notices", stage.aws.address);
    let config =
        format!("rebalance: {{ {setting}: true, labelNodes: true, placeholderImage: pause }}");
    let sidecar =
        stage.setup("first", &config).await.args(&["--interruption-queue", &queue]).start().await;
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
    stage.aws.account().queue.extend(events.map(|event| event.to_string()));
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
    stage.grow("spot", 1).await;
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
    stage.aws.account().add(spot("other", "c5.xlarge", 'a', 0.09));
    let at_risk = stage.kubelets.nodes_of("spot");
    for group in ["spot", "od"] {
        stage.grow(group, 1).await;
    }
    let sidecar = listening(&mut stage, "recommendations").await;
    announce(&stage, RECOMMENDATION, &at_risk);
    stage.until_placeholders(2).await;
    let other = stage.grow("other", 1).await;
    stage.until_serving("other", "web", 2).await;

    announce(&stage, RECOMMENDATION, &other);
    until_status(&sidecar, "recommendation stays 2").await;
    assert_eq!((stage.moved("web"), stage.fewest("web")), (2, 1));
}
